/* The C API. No exception crosses it: a function that can fail returns a status, and leaves its
   results untouched when it does. Tensors are DLPack's; include <dlpack/dlpack.h>, version 1.0 or
   later, to fill them in. Text is UTF-8. docs/c-api.md is the guide. */
#ifndef ANDON_ANDON_H
#define ANDON_ANDON_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#include "andon/version.h"

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;
/* Andon only borrows the tensors that it is given, and never calls their deleters. A tensor that it
   gives is the caller's, who releases it with `tensor->deleter(tensor)`. */
typedef struct DLManagedTensorVersioned andon_tensor;

typedef struct andon_graph andon_graph;
typedef struct andon_value andon_value; /* Its graph owns it, and frees it. */
typedef struct andon_options andon_options;
typedef struct andon_weights andon_weights;
typedef struct andon_executable andon_executable;
typedef struct andon_gguf andon_gguf;

/* ---- Errors ---- */

typedef enum andon_status {
  ANDON_OK = 0,
  ANDON_ERROR_INPUT = 1, /* A graph, option, tensor or file that can't be right. */
  ANDON_ERROR_INDEX = 2, /* An index tensor points outside the axis that it selects from. */
  ANDON_ERROR_LIMIT = 3, /* Valid, but past a stated limit of Andon or of the device. */
  ANDON_ERROR_GUARD = 4, /* A guard tripped; see andon_last_report. */
  ANDON_ERROR_DEVICE = 5,
  ANDON_ERROR_OUT_OF_MEMORY = 6,
  ANDON_ERROR_SYSTEM = 7,
  ANDON_ERROR_INTERNAL = 8
} andon_status;

/* Where a bad number was made, or where it entered the graph. Any string may be empty. */
typedef struct andon_report {
  const char* kind; /* "NaN", "+Inf", "-Inf" or "deviation". */
  const char* op;
  const char* primitive; /* The step of that op: "div" within "softmax". */
  const char* name;
  const char* file;
  int line;
  const int64_t* index;
  size_t rank;
  const double* operands; /* The values that it was made from. */
  size_t operand_count;
  const char* cause;  /* A common cause, in words. */
  const char* output; /* The output that it reached. */
} andon_report;

/* Both describe this thread's latest failure, and last until its next. The report is NULL unless
   that was a guard's. */
const char* andon_last_error(void);
const andon_report* andon_last_report(void);

/* ---- Graphs. Build each from one thread. ---- */

typedef enum andon_dtype {
  ANDON_F32 = 0,
  ANDON_F16 = 1,
  ANDON_BF16 = 2,
  ANDON_I32 = 3,
  ANDON_I64 = 4,
  ANDON_BOOL = 5,
  ANDON_I8 = 6,
  ANDON_U8 = 7
} andon_dtype;

/* `value` is spelled as in the text format: "true", "-1", "1e-5", "f16", "past + 1", "[0, 2, 1]".
 */
typedef struct andon_attribute {
  const char* name;
  const char* value;
} andon_attribute;

andon_status andon_graph_create(andon_graph** graph);
/* `file`, which may be NULL, is the name that errors and guard reports give to the text. */
andon_status andon_graph_parse(const char* text, const char* file, andon_graph** graph);
andon_status andon_graph_load(const char* path, andon_graph** graph);
andon_status andon_graph_save(const andon_graph* graph, const char* path);
andon_status andon_graph_to_text(const andon_graph* graph, char** text);
/* Every `destroy` function accepts NULL. */
void andon_graph_destroy(andon_graph* graph);

/* `shape` is spelled as in the text format: "[rows, 1024]". */
andon_status andon_graph_input(andon_graph* graph, const char* name, andon_dtype dtype,
                               const char* shape, const andon_value** value);
andon_status andon_graph_weight(andon_graph* graph, const char* name, andon_dtype dtype,
                                const char* shape, const andon_value** value);
/* Copies the tensor into the graph. */
andon_status andon_graph_constant(andon_graph* graph, const andon_tensor* tensor,
                                  const andon_value** value);
/* These two are operands only, and take the type of the tensor beside them. */
andon_status andon_graph_number(andon_graph* graph, double number, const andon_value** value);
andon_status andon_graph_size(andon_graph* graph, const char* size, const andon_value** value);
/* Adds any op of the text format, by name. */
andon_status andon_graph_apply(andon_graph* graph, const char* op,
                               const andon_value* const* operands, size_t operand_count,
                               const andon_attribute* attributes, size_t attribute_count,
                               const andon_value** value);
andon_status andon_graph_output(andon_graph* graph, const char* name, const andon_value* value,
                                int guarded);
/* Each call leaves `value` in the caller's tensor for `input`. A call that fails leaves it as it
   was. */
andon_status andon_graph_update(andon_graph* graph, const andon_value* input,
                                const andon_value* value, int guarded);
/* Sets the name and the place that errors and guard reports give to the ops that are added from now
   on. `name` and `file` may be NULL. */
andon_status andon_graph_set_source(andon_graph* graph, const char* name, const char* file,
                                    int line);

/* ---- Compiling ---- */

andon_status andon_options_create(andon_options** options);
/* The names are device, target, guard, precision, threads, action, epsilon, sample_rate,
   reproducer_dir, tune ("true" or "false") and tune_seconds. */
andon_status andon_options_set(andon_options* options, const char* name, const char* value);
/* Binds a named size that no input gives. */
andon_status andon_options_set_size(andon_options* options, const char* name, int64_t value);
void andon_options_destroy(andon_options* options);

andon_status andon_weights_create(andon_weights** weights);
/* The tensor's memory must stay, unchanged, as long as an executable made with it does. */
andon_status andon_weights_set(andon_weights* weights, const char* name,
                               const andon_tensor* tensor);
/* Adds every tensor of a .safetensors or a GGUF file. */
andon_status andon_weights_load(andon_weights* weights, const char* path);
void andon_weights_destroy(andon_weights* weights);

/* `options` and `weights` may be NULL. All three may be destroyed afterwards. */
andon_status andon_compile(const andon_graph* graph, const andon_options* options,
                           const andon_weights* weights, andon_executable** executable);
void andon_executable_destroy(andon_executable* executable);

/* ---- Quantised weights. DLPack can't describe one, so they exist only among weights. ---- */

/* Sets a weight to a copy of `values`, rounded to "q8_0" or "q4_0". */
andon_status andon_weights_quantize(andon_weights* weights, const char* name,
                                    const andon_tensor* values, const char* format);
/* Sets a weight to a copy of `scales * (codes - zero_points)`, as `from_codes` in quantize.hpp
   describes it. `zero_points` may be NULL. */
andon_status andon_weights_from_codes(andon_weights* weights, const char* name,
                                      const andon_tensor* codes, const andon_tensor* scales,
                                      const andon_tensor* zero_points, int bits, int64_t group);
/* Sets a weight to the caller's blocks, which lie row after row as in a GGUF file, and must stay as
   for `andon_weights_set`. `shape` counts elements. */
andon_status andon_weights_from_blocks(andon_weights* weights, const char* name, const void* blocks,
                                       size_t bytes, const char* format, const int64_t* shape,
                                       size_t rank);
/* A quantised weight's format and blocks. They last until it is replaced or destroyed. */
andon_status andon_weights_blocks(const andon_weights* weights, const char* name,
                                  const char** format, const void** blocks, size_t* bytes);
/* A copy of any weight's values, on the host. Those of a quantised weight are f32. */
andon_status andon_weights_values(const andon_weights* weights, const char* name,
                                  andon_tensor** values);

typedef enum andon_gguf_kind {
  ANDON_GGUF_BOOL = 0,
  ANDON_GGUF_INTEGER = 1,
  ANDON_GGUF_UNSIGNED = 2, /* Past the range of int64_t; cast `integer` to uint64_t. */
  ANDON_GGUF_REAL = 3,
  ANDON_GGUF_STRING = 4,
  ANDON_GGUF_ARRAY = 5
} andon_gguf_kind;

/* A value of a GGUF file's metadata. The fields that its kind doesn't use are zero. */
typedef struct andon_gguf_value {
  const char* key; /* NULL for an item of an array. */
  andon_gguf_kind kind;
  int64_t integer; /* Also a bool, as 0 or 1. */
  double real;
  const char* text; /* It ends with a zero byte, and may hold others. */
  const struct andon_gguf_value* items;
  size_t size; /* The bytes of `text`, or the number of `items`. */
} andon_gguf_value;

typedef struct andon_gguf_tensor {
  const char* name;
  const char* format; /* "q4_k" and the like, or empty for a tensor that is not quantised. */
  andon_dtype dtype;
  size_t rank;
  const int64_t* shape; /* In NumPy's order. */
} andon_gguf_tensor;

/* Maps a GGUF file, or all the parts of a split one. */
andon_status andon_gguf_load(const char* path, andon_gguf** file);
/* Both lists are sorted by name, and last as long as `file`. */
andon_status andon_gguf_metadata(const andon_gguf* file, const andon_gguf_value** values,
                                 size_t* count);
andon_status andon_gguf_tensors(const andon_gguf* file, const andon_gguf_tensor** tensors,
                                size_t* count);
/* Adds every tensor of `file`, which may be destroyed afterwards. */
andon_status andon_weights_add_gguf(andon_weights* weights, const andon_gguf* file);
void andon_gguf_destroy(andon_gguf* file);

/* ---- Running. Many threads may use one executable at once. ---- */

/* An input or an output. It lasts as long as its executable. */
typedef struct andon_port {
  const char* name;
  andon_dtype dtype;
  size_t rank;
  const int64_t* shape; /* -1 where a size depends on a named one. */
} andon_port;

andon_status andon_executable_inputs(const andon_executable* executable, const andon_port** ports,
                                     size_t* count);
andon_status andon_executable_outputs(const andon_executable* executable, const andon_port** ports,
                                      size_t* count);
/* The inputs that a call changes in place. */
andon_status andon_executable_updates(const andon_executable* executable, const andon_port** ports,
                                      size_t* count);
/* Writes the `rank` sizes that an output has for these inputs. It plans the call, so ask only when
   the inputs' shapes change. */
andon_status andon_output_shape(const andon_executable* executable,
                                const andon_tensor* const* inputs, size_t input_count,
                                size_t output, int64_t* shape);

/* Tensors go in the order of the ports. Each of `outputs` is the caller's buffer, which is filled,
   or NULL, which is replaced by a new tensor. */
andon_status andon_run(const andon_executable* executable, const andon_tensor* const* inputs,
                       size_t input_count, andon_tensor** outputs, size_t output_count);

/* A named size that no input's shape gives, such as a position in a cache. */
typedef struct andon_size {
  const char* name;
  int64_t value;
} andon_size;

/* `andon_run`, with this call's values of named sizes in place of the options'. */
andon_status andon_run_with_sizes(const andon_executable* executable,
                                  const andon_tensor* const* inputs, size_t input_count,
                                  andon_tensor** outputs, size_t output_count,
                                  const andon_size* sizes, size_t size_count);

typedef struct andon_size_range {
  const char* name;
  int64_t least;
  int64_t greatest;
} andon_size_range;

/* Builds what calls at any sizes in these ranges need, so that none of them stalls. */
andon_status andon_prepare(const andon_executable* executable, const andon_size_range* ranges,
                           size_t range_count);

/* Copies a tensor to "cpu", "vulkan" or "vulkan:N". Only Andon can read one on a device. */
andon_status andon_tensor_copy(const andon_tensor* tensor, const char* device, andon_tensor** copy);

/* ---- Inspection ---- */

/* What `andon plan --json` prints, for a call with these inputs. */
andon_status andon_plan_json(const andon_executable* executable, const andon_tensor* const* inputs,
                             size_t input_count, char** json);
/* What `andon devices --json` prints. */
andon_status andon_devices_json(char** json);
/* Releases text that a function gave through a `char**`. */
void andon_text_destroy(char* text);

/* `level` is 0 for trace, then debug, info, warn, and 4 for error. It is called from any thread. */
typedef void (*andon_log_sink)(int level, const char* message, void* context);
/* Sends messages, including those of the guard action "log", to `sink` in place of standard error.
   NULL restores the default. */
andon_status andon_set_log_sink(andon_log_sink sink, void* context);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif
