// The emitter of each skeleton. Each writes the body of one exported function.
#pragma once

#include "codegen/cpu/emit/function_builder.hpp"

namespace andon::codegen::cpu {

void emit_map(FunctionBuilder& fn);
void emit_reduce(FunctionBuilder& fn, int phase);
void emit_scan(FunctionBuilder& fn);
void emit_matmul(FunctionBuilder& fn, int phase);
/// One task of a matmul whose method is ProductMethod::quantized.
void emit_quantized_matmul(FunctionBuilder& fn, const Task& task);
void emit_attention(FunctionBuilder& fn, int phase);
/// The attention skeleton, where its reduction is no softmax.
void emit_recomputed_scores(FunctionBuilder& fn);
void emit_matvec(FunctionBuilder& fn);
void emit_scatter(FunctionBuilder& fn);
void emit_sort(FunctionBuilder& fn, int phase);
/// The function that packs the whole of a matmul's constant operand, before the first call.
void emit_pack_function(FunctionBuilder& fn);

}  // namespace andon::codegen::cpu
