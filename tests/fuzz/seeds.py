"""Writes a first corpus and a dictionary for each fuzzer, under the folder that it is given."""

import shutil
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy

ROOT = Path(__file__).parents[2]
SIZES = ["past + 1", 'max(a - 2, 0) * (b // 4) - min(a, "c d")', "-3 * n // 2"]
WORDS = {
    "text": "input weight constant output require unguarded prim. @same axis= axes= shape= size= "
    "start= stop= step= dtype= keepdims= causal= offset= scale= reason= checks= inherits= "
    "lost_nan made_inf index attention( layer_norm( concat( slice( narrow( take_along_axis( "
    "argmax( gemm( arange( broadcast_to( cumsum( mean( bf16 bool 9223372036854775807",
    "size": "min( max( // 9223372036854775807 4611686018427387904",
    "npy": "descr fortran_order shape True False <f8 >f2 |b1 <u8 <V2 4294967296",
    "safetensors": "__metadata__ dtype shape data_offsets F64 BF16 I64 BOOL null 4294967296",
    "gguf": "GGUF general.alignment split.count split.no split.tensors.count",
}


def write_gguf(path, kind):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(8)
    writer.add_array("nested", [["a", "b"], [1.5], [True]])
    writer.add_tensor("plain", np.arange(6.0).reshape(2, 3))
    writer.add_tensor("w", np.ones((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(folder):
    for parser, words in WORDS.items():
        (folder / parser).mkdir(parents=True, exist_ok=True)
        (folder / f"{parser}.dict").write_text("".join(f'"{word}"\n' for word in words.split()))
    for graph in [*ROOT.glob("tests/files/data/*.andon"), *ROOT.glob("examples/*.andon")]:
        shutil.copy(graph, folder / "text")
    for number, size in enumerate(SIZES):
        (folder / "size" / str(number)).write_text(size)
    arrays = {
        name: np.arange(6).reshape(2, 3).astype(name)
        for name in ["?", "u1", "f2", "f4", "f8", "i8"]
    }
    for number, array in enumerate(arrays.values()):
        np.save(folder / "npy" / str(number), array.T if number % 2 else array)
    safetensors.numpy.save_file(arrays, folder / "safetensors" / "all", {"format": "np"})
    for kind in gguf.GGMLQuantizationType:
        write_gguf(folder / "gguf" / kind.name, kind)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
