"""One random node with its inputs, and the models that hold it."""

import dataclasses
import functools
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
    "tensor(int8)": np.int8,
    "tensor(uint8)": np.uint8,
    "tensor(bool)": np.bool_,
}


@functools.cache
def schema_of(op, opset):
    """ONNX Runtime has the schemas of its own domain."""
    domain, _, name = op.rpartition(".")
    if not domain:
        return onnx.defs.get_schema(op, opset)
    return next(s for s in get_all_operator_schema() if (s.domain, s.name) == (domain, name))


@dataclasses.dataclass
class Input:
    array: np.ndarray
    constant: bool = False
    """Whether it is an initialiser in every form, as a shape or an axis must be."""


class Sample:
    """The op's entry in `DRAWS` fills it in."""

    def __init__(self, op, opset, seed):
        self.op, self.opset, self.seed = op, opset, seed
        self.schema = schema_of(op, opset)
        self.version = self.schema.since_version
        self.random = random.Random(f"{op} {opset} {seed}")
        self.numbers = np.random.default_rng(self.random.getrandbits(32))
        self.inputs = []
        self.attributes = {}
        self.output_count = 1
        self.broadcasts = False
        """Whether an axis of size 1 may broadcast, which a named size can't."""

    def __str__(self):
        def show(array):
            return array.tolist() if array.size <= 8 else ""

        inputs = [i and f"{i.array.dtype}{list(i.array.shape)}{show(i.array)}" for i in self.inputs]
        return f"{self.op} of opset {self.opset}, seed {self.seed}: {self.attributes} {inputs}"

    def pick(self, *options):
        return self.random.choice(options)

    def flip(self):
        return self.pick(False, True)

    def between(self, low, high):
        return self.random.randint(low, high)

    def size(self):
        return self.pick(0, 1, 1, 2, 2, 3, 3, 4, 5, 7)

    def shape(self, low=0, high=4, least=0):
        return [max(self.size(), least) for _ in range(self.between(low, high))]

    def spelling(self, axis, rank):
        """Negative axes came with opset 11."""
        return axis - rank if self.opset >= 11 and self.flip() else axis

    def axis(self, rank):
        return self.spelling(self.random.randrange(rank), rank)

    def axes(self, rank, least=0):
        chosen = self.random.sample(range(rank), self.between(least, rank))
        return [self.spelling(axis, rank) for axis in chosen]

    def broadcastable(self, shape):
        self.broadcasts = True
        return [self.pick(size, size, 1) for size in shape[self.pick(0, 0, self.between(0, 4)) :]]

    def dtype(self, index=0, kinds="fiub"):
        """One of Andon's types that the schema allows for this input."""
        allowed = self.schema.inputs[min(index, len(self.schema.inputs) - 1)].types
        types = [t for name, t in _TYPES.items() if name in allowed and np.dtype(t).kind in kinds]
        return np.dtype(self.pick(*types))

    def values(self, shape, dtype, large=False, special=False):
        """`large` integers have more digits than an f32. `special` floats include NaN and Inf."""
        if dtype.kind == "b":
            return np.asarray(self.numbers.random(shape) < 0.6)
        if dtype.itemsize == 1:
            info = np.iinfo(dtype)
            low, high = (info.min, info.max) if large and self.flip() else (max(info.min, -5), 5)
            return np.asarray(self.numbers.integers(low, high + 1, shape), dtype)
        if dtype.kind == "i":
            small = self.numbers.integers(-5, 6, shape)
            big = self.pick(2**24, 1700000001, *[2**61] * (dtype.itemsize // 8))
            big = big * self.numbers.integers(-1, 2, shape) if large and self.flip() else 0
            return np.asarray(small + big, dtype)
        array = 2 * self.numbers.standard_normal(shape)
        if self.pick(True, False, False):
            array = np.round(2 * array) / 2  # Ties, halves and zeros.
        if special and self.flip():
            odd = self.numbers.choice([np.nan, np.inf, -np.inf, 0, 100, -100], shape)
            array = np.where(self.numbers.random(shape) < 0.3, odd, array)
        return np.asarray(array, dtype)

    def add(self, array):
        self.inputs.append(None if array is None else Input(np.asarray(array)))

    def data(self, shape, dtype=None, **options):
        """Adds a random input, and gives its type."""
        dtype = self.dtype(len(self.inputs)) if dtype is None else np.dtype(dtype)
        self.add(self.values(shape, dtype, **options))
        return dtype

    def constant(self, elements, dtype=np.int64):
        self.inputs.append(None if elements is None else Input(np.array(elements, dtype), True))

    def set(self, **attributes):
        """Sets those that this version of the op has."""
        known = self.schema.attributes
        self.attributes |= {k: v for k, v in attributes.items() if k in known and v is not None}

    def vary(self, **options):
        """Leaves each attribute out, or gives it one of its options."""
        self.set(**{name: self.pick(None, *values) for name, values in options.items()})

    def integers(self, name, elements):
        """A list that earlier versions take as an attribute, and later ones as an input."""
        if name in self.schema.attributes:
            self.set(**{name: elements or None})
        else:
            self.constant(elements)

    def feeds(self):
        inputs = enumerate(self.inputs)
        return {f"x{i}": given.array for i, given in inputs if given and not given.constant}

    def model(self, dimension=lambda name, size: size, feeds=None):
        """The inputs that are not among `feeds` become initialisers."""
        feeds = self.feeds() if feeds is None else feeds
        names = [f"x{i}" if given else "" for i, given in enumerate(self.inputs)]
        declared = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [dimension(f"{name}_{axis}", size) for axis, size in enumerate(array.shape)],
            )
            for name, array in feeds.items()
        ]
        initialisers = [
            numpy_helper.from_array(given.array, name)
            for name, given in zip(names, self.inputs, strict=True)
            if given and name not in feeds
        ]
        while names and not names[-1]:
            names.pop()
        outputs = [f"y{i}" for i in range(self.output_count)]
        domain, _, op = self.op.rpartition(".")
        node = helper.make_node(op, names, outputs, domain=domain or None, **self.attributes)
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph([node], "sample", declared, results, initialisers)
        opsets = [helper.make_opsetid("", self.opset)]
        if domain:
            opsets.append(helper.make_opsetid(domain, 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


DRAWS = {}


def draws(ops):
    """Registers the function that fills in a sample of these ops, given as words."""

    def register(draw):
        DRAWS.update(dict.fromkeys(ops.split(), draw))
        return draw

    return register
