#include <dlpack/dlpack.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "andon/andon.h"
#include "andon/files.hpp"
#include "support/file_io.hpp"
#include "tests/support/environment.hpp"

namespace {

#define ASSERT_OK(call) ASSERT_EQ(call, ANDON_OK) << andon_last_error()

using Floats = std::vector<float>;

/// A caller's f32 buffer.
struct Buffer {
  Buffer(Floats elements, std::vector<int64_t> sizes)
      : data(std::move(elements)), shape(std::move(sizes)) {
    tensor.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    tensor.deleter = [](andon_tensor*) { ADD_FAILURE() << "a borrowed tensor was deleted"; };
    tensor.dl_tensor = {
        data.data(), {kDLCPU, 0}, static_cast<int>(shape.size()), {kDLFloat, 32, 1}, shape.data()};
  }
  Floats data;
  std::vector<int64_t> shape;
  andon_tensor tensor{};
};

testing::AssertionResult failed(andon_status status, andon_status expected, const char* words) {
  const std::string message = andon_last_error();
  if (status == expected && message.find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << status << ": " << message;
}

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(andon_options_create(&options_));
    ASSERT_OK(andon_options_set(options_, "device", "cpu"));
    ASSERT_OK(andon_weights_create(&weights_));
  }
  void TearDown() override {
    andon_executable_destroy(executable_);
    andon_weights_destroy(weights_);
    andon_options_destroy(options_);
    andon_graph_destroy(graph_);
  }

  void compile(const char* text = nullptr) {
    if (text != nullptr) {
      ASSERT_OK(andon_graph_parse(text, "test.andon", &graph_));
    }
    ASSERT_OK(andon_compile(graph_, options_, weights_, &executable_));
  }

  andon_status run(const andon_tensor& input, andon_tensor* output) {
    const andon_tensor* inputs = &input;
    return andon_run(executable_, &inputs, 1, &output, 1);
  }

  andon_graph* graph_ = nullptr;
  andon_options* options_ = nullptr;
  andon_weights* weights_ = nullptr;
  andon_executable* executable_ = nullptr;
};

constexpr const char* kLog = "input x: f32[n]\ny = log(x)\noutput y";

TEST_F(CApi, BuildsAGraphFromOpsNumbersSizesAndAttributes) {
  ASSERT_OK(andon_graph_create(&graph_));
  std::array<const andon_value*, 2> pair{};
  const auto apply = [&](const char* op, size_t count, std::vector<andon_attribute> attributes) {
    return andon_graph_apply(graph_, op, pair.data(), count, attributes.data(), attributes.size(),
                             pair.data());
  };
  const Buffer ones({1, 1, 1}, {3, 1});
  ASSERT_OK(andon_graph_input(graph_, "x", ANDON_F32, "[rows, max(3, 2)]", &pair[0]));
  ASSERT_OK(andon_graph_constant(graph_, &ones.tensor, &pair[1]));
  ASSERT_OK(apply("matmul", 2, {{"alpha", "0.5"}, {"dtype", "f32"}}));
  ASSERT_OK(apply("sum", 1, {{"axis", "[-1]"}, {"keepdims", "false"}}));
  ASSERT_OK(andon_graph_number(graph_, 0.25, &pair[1]));
  ASSERT_OK(apply("add", 2, {}));
  ASSERT_OK(andon_graph_size(graph_, "rows + 2", &pair[1]));
  ASSERT_OK(apply("mul", 2, {}));
  ASSERT_OK(andon_graph_output(graph_, "y", pair[0], 1));
  compile();

  Buffer y({0, 0}, {2});
  ASSERT_OK(run(Buffer({1, 2, 3, 4, 5, 6}, {2, 3}).tensor, &y.tensor));
  EXPECT_EQ(y.data, (Floats{13, 31}));
}

TEST_F(CApi, AnEquationIsTextWithOrWithoutQuotes) {
  ASSERT_OK(andon_graph_create(&graph_));
  const andon_value* value = nullptr;
  ASSERT_OK(andon_graph_input(graph_, "x", ANDON_F32, "[2, 3]", &value));
  for (const char* equation : {"ij->ji", "\"ij->i\""}) {
    const andon_attribute attribute{"equation", equation};
    ASSERT_OK(andon_graph_apply(graph_, "einsum", &value, 1, &attribute, 1, &value));
  }
  ASSERT_OK(andon_graph_output(graph_, "y", value, 1));
  compile();
  Buffer y({0, 0, 0}, {3});
  ASSERT_OK(run(Buffer({1, 2, 3, 4, 5, 6}, {2, 3}).tensor, &y.tensor));
  EXPECT_EQ(y.data, (Floats{5, 7, 9}));
}

TEST(Version, ItsNumberAndItsTextAgree) {
  const int number = andon_version();
  EXPECT_EQ(andon_version_string(), std::to_string(number / 1000000) + '.' +
                                        std::to_string(number / 1000 % 1000) + '.' +
                                        std::to_string(number % 1000));
}

TEST_F(CApi, UpdatesAnInputAtAPositionThatComesWithTheCall) {
  ASSERT_OK(andon_graph_create(&graph_));
  std::array<const andon_value*, 2> pair{};
  const andon_value* longer = nullptr;
  const std::array<andon_attribute, 2> where{{{"axis", "0"}, {"start", "past"}}};
  ASSERT_OK(andon_graph_input(graph_, "cache", ANDON_F32, "[4]", &pair[0]));
  ASSERT_OK(andon_graph_input(graph_, "x", ANDON_F32, "[1]", &pair[1]));
  ASSERT_OK(andon_graph_apply(graph_, "update_slice", pair.data(), 2, where.data(), 2, &longer));
  ASSERT_OK(andon_graph_update(graph_, pair[0], longer, 1));
  compile();
  const andon_port* updates = nullptr;
  size_t count = 0;
  ASSERT_OK(andon_executable_updates(executable_, &updates, &count));
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(updates->name, "cache");
  const andon_size_range range{"past", 0, 3};
  ASSERT_OK(andon_prepare(executable_, &range, 1));

  Buffer cache({1, 2, 3, 4}, {4});
  const auto append = [&](float value, int64_t past) {
    const Buffer x({value}, {1});
    const std::array inputs{&std::as_const(cache).tensor, &x.tensor};
    const andon_size size{"past", past};
    return andon_run_with_sizes(executable_, inputs.data(), 2, nullptr, 0, &size, 1);
  };
  ASSERT_OK(append(7, 2));
  EXPECT_TRUE(failed(append(8, 4), ANDON_ERROR_INPUT, "not all within axis 0"));
  EXPECT_TRUE(failed(append(NAN, 0), ANDON_ERROR_GUARD, "cache"));
  cache.tensor.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  EXPECT_TRUE(failed(append(9, 0), ANDON_ERROR_INPUT, "updated input 'cache' is read-only"));
  EXPECT_EQ(cache.data, (Floats{1, 2, 7, 4}));
}

TEST_F(CApi, ASavedGraphKeepsItsWeightsSizesAndSources) {
  ASSERT_OK(andon_graph_create(&graph_));
  std::array<const andon_value*, 2> pair{};
  ASSERT_OK(andon_graph_set_source(graph_, "head", "model.c", 7));
  ASSERT_OK(andon_graph_weight(graph_, "w", ANDON_F32, "[2]", &pair[0]));
  ASSERT_OK(andon_graph_size(graph_, "n", &pair[1]));
  ASSERT_OK(andon_graph_apply(graph_, "div", pair.data(), 2, nullptr, 0, pair.data()));
  ASSERT_OK(andon_graph_output(graph_, "y", pair[0], 1));
  const andon::test::TemporaryFolder folder;
  const std::string path = folder.path() + "/g.andon";
  ASSERT_OK(andon_graph_save(graph_, path.c_str()));
  andon_graph_destroy(std::exchange(graph_, nullptr));
  ASSERT_OK(andon_graph_load(path.c_str(), &graph_));

  const Buffer w({2, 6}, {2});
  ASSERT_OK(andon_weights_set(weights_, "w", &w.tensor));
  Buffer y({0, 0}, {2});
  const auto run_with = [&](int64_t n) {
    andon_executable_destroy(std::exchange(executable_, nullptr));
    EXPECT_EQ(andon_options_set_size(options_, "n", n), ANDON_OK);
    compile();
    andon_tensor* outputs = &y.tensor;
    return andon_run(executable_, nullptr, 0, &outputs, 1);
  };
  ASSERT_OK(run_with(4));
  EXPECT_EQ(y.data, (Floats{0.5, 1.5}));
  EXPECT_TRUE(failed(run_with(0), ANDON_ERROR_GUARD, "div 'head' (model.c:7)"));
}

TEST_F(CApi, HonoursAByteOffsetAndStrides) {
  compile("input x: f32[3]\ny = sum(x)\noutput y");
  Buffer x({0, 1, 2, 3, 4, 5}, {3});
  Buffer y({0}, {});
  x.tensor.dl_tensor.byte_offset = 8;
  ASSERT_OK(run(x.tensor, &y.tensor));
  EXPECT_EQ(y.data[0], 9);

  int64_t stride = -1;
  x.tensor.dl_tensor.strides = &stride;
  ASSERT_OK(run(x.tensor, &y.tensor));
  EXPECT_EQ(y.data[0], 3);
}

TEST_F(CApi, DescribesItsPortsAndAllocatesAMissingOutput) {
  compile("input x: f32[n, 2]\ny = concat(x, x, axis=0)\noutput y");
  const andon_port* ports = nullptr;
  size_t count = 0;
  ASSERT_OK(andon_executable_inputs(executable_, &ports, &count));
  ASSERT_EQ(count, 1U);
  EXPECT_STREQ(ports[0].name, "x");
  ASSERT_OK(andon_executable_outputs(executable_, &ports, &count));
  EXPECT_EQ(ports[0].dtype, ANDON_F32);
  EXPECT_EQ(std::vector(ports[0].shape, ports[0].shape + ports[0].rank),
            (std::vector<int64_t>{-1, 2}));

  const Buffer x({1, 2}, {1, 2});
  const andon_tensor* inputs = &x.tensor;
  std::vector<int64_t> shape(2);
  ASSERT_OK(andon_output_shape(executable_, &inputs, 1, 0, shape.data()));
  EXPECT_EQ(shape, (std::vector<int64_t>{2, 2}));

  andon_tensor* y = nullptr;
  ASSERT_OK(andon_run(executable_, &inputs, 1, &y, 1));
  andon_executable_destroy(std::exchange(executable_, nullptr));
  const auto* data = static_cast<const float*>(y->dl_tensor.data);
  EXPECT_EQ(Floats(data, data + 4), (Floats{1, 2, 1, 2}));
  y->deleter(y);
}

TEST_F(CApi, TakesWeightsFromMemoryAndFromAFile) {
  const andon::test::TemporaryFolder folder;
  const std::string path = folder.path() + "/w.safetensors";
  andon::save_safetensors(path, {{"w", andon::Tensor::from({2, 3}, {2})}});
  const Buffer bias({10, 20}, {2});
  ASSERT_OK(andon_weights_load(weights_, path.c_str()));
  ASSERT_OK(andon_weights_set(weights_, "b", &bias.tensor));
  compile("input x: f32[2]\nweight w: f32[2]\nweight b: f32[2]\ny = add(mul(x, w), b)\noutput y");
  andon_weights_destroy(std::exchange(weights_, nullptr));

  Buffer y({0, 0}, {2});
  ASSERT_OK(run(Buffer({1, 2}, {2}).tensor, &y.tensor));
  EXPECT_EQ(y.data, (Floats{12, 26}));
}

TEST_F(CApi, QuantisesAWeightAndBindsItsBlocksAgain) {
  const Buffer values(Floats(32, 127), {32});
  ASSERT_OK(andon_weights_quantize(weights_, "w", &values.tensor, "q8_0"));
  const char* format = nullptr;
  const void* blocks = nullptr;
  size_t bytes = 0;
  ASSERT_OK(andon_weights_blocks(weights_, "w", &format, &blocks, &bytes));
  EXPECT_STREQ(format, "q8_0");
  const int64_t length = 32;
  EXPECT_TRUE(failed(andon_weights_from_blocks(weights_, "v", blocks, 33, format, &length, 1),
                     ANDON_ERROR_INPUT, "takes 34 bytes"));
  ASSERT_OK(andon_weights_from_blocks(weights_, "v", blocks, bytes, format, &length, 1));
  compile("input x: f32[1]\nweight w: f32[32]\nweight v: f32[32]\ny = add(add(x, w), v)\noutput y");
  Buffer y(Floats(32), {32});
  ASSERT_OK(run(Buffer({1}, {1}).tensor, &y.tensor));
  EXPECT_EQ(y.data, Floats(32, 255));
}

TEST_F(CApi, ListsAGgufFileAndTakesItsWeights) {
  using namespace std::string_literals;
  const andon::test::TemporaryFolder folder;
  const std::string path = folder.path() + "/m.gguf";
  const auto word = [](char low) { return low + std::string(3, '\0'); };
  const auto wide = [](char low) { return low + std::string(7, '\0'); };
  std::string bytes = "GGUF" + word(3) + wide(1) + wide(1);
  bytes += wide(1) + "k" + word(4) + word(7);                       // The key k, a uint32.
  bytes += wide(1) + "w" + word(1) + wide(32) + word(8) + wide(0);  // The tensor w, a Q8_0[32].
  bytes.resize(96);
  andon::write_file(path, bytes + "\x00\x38"s + std::string(32, 6));  // Its scale is 0.5.

  andon_gguf* file = nullptr;
  ASSERT_OK(andon_gguf_load(path.c_str(), &file));
  const andon_gguf_value* values = nullptr;
  const andon_gguf_tensor* tensors = nullptr;
  size_t count = 0;
  ASSERT_OK(andon_gguf_metadata(file, &values, &count));
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(values[0].key, "k");
  EXPECT_EQ(values[0].integer, 7);
  ASSERT_OK(andon_gguf_tensors(file, &tensors, &count));
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(tensors[0].format, "q8_0");
  ASSERT_OK(andon_weights_add_gguf(weights_, file));
  andon_gguf_destroy(file);

  andon_tensor* w = nullptr;
  ASSERT_OK(andon_weights_values(weights_, "w", &w));
  EXPECT_EQ(static_cast<const float*>(w->dl_tensor.data)[31], 3);
  w->deleter(w);
}

TEST_F(CApi, KeepsTensorsOnADeviceBetweenCalls) {
  ASSERT_OK(andon_options_set(options_, "device", "vulkan"));
  compile("input x: f32[2]\ny = mul(x, 2)\noutput y");
  const Buffer x({1, 2}, {2});
  andon_tensor* uploaded = nullptr;
  andon_tensor* result = nullptr;
  ASSERT_OK(andon_tensor_copy(&x.tensor, "vulkan", &uploaded));
  ASSERT_OK(andon_run(executable_, &uploaded, 1, &result, 1));
  EXPECT_EQ(result->dl_tensor.device.device_type, kDLVulkan);
  Buffer y({0, 0}, {2});
  ASSERT_OK(run(*result, &y.tensor));
  EXPECT_EQ(y.data, (Floats{4, 8}));
  uploaded->deleter(uploaded);
  result->deleter(result);
}

TEST_F(CApi, ReportsAGuardOnlyToTheThreadThatTrippedIt) {
  compile(kLog);
  Buffer y({0, 0}, {2});
  ASSERT_TRUE(failed(run(Buffer({1, -1}, {2}).tensor, &y.tensor), ANDON_ERROR_GUARD, "NaN"));
  std::thread([] {
    EXPECT_STREQ(andon_last_error(), "");
    EXPECT_EQ(andon_last_report(), nullptr);
  }).join();

  const andon_report& report = *andon_last_report();
  EXPECT_STREQ(report.kind, "NaN");
  EXPECT_STREQ(report.op, "log");
  EXPECT_STREQ(report.file, "test.andon");
  EXPECT_EQ(report.line, 2);
  EXPECT_EQ(std::vector(report.index, report.index + report.rank), std::vector<int64_t>{1});
  EXPECT_EQ(std::vector(report.operands, report.operands + report.operand_count),
            std::vector<double>{-1});

  EXPECT_TRUE(failed(andon_graph_create(nullptr), ANDON_ERROR_INPUT, "'graph' is NULL"));
  EXPECT_EQ(andon_last_report(), nullptr);
}

TEST_F(CApi, TakesTheOptionsOfTuning) {
  ASSERT_OK(andon_options_set(options_, "tune", "true"));
  ASSERT_OK(andon_options_set(options_, "tune_seconds", "-1"));
  ASSERT_OK(andon_graph_parse(kLog, "test.andon", &graph_));
  EXPECT_TRUE(failed(andon_compile(graph_, options_, weights_, &executable_), ANDON_ERROR_INPUT,
                     "tune_seconds"));
  ASSERT_OK(andon_options_set(options_, "tune_seconds", "0.5"));
  compile();
  Buffer y({7}, {1});
  ASSERT_OK(run(Buffer({1}, {1}).tensor, &y.tensor));
  EXPECT_EQ(y.data[0], 0);
}

TEST_F(CApi, SendsTheActionLogToASink) {
  ASSERT_OK(andon_options_set(options_, "action", "log"));
  compile(kLog);
  std::string logged;
  const auto sink = [](int, const char* message, void* text) {
    *static_cast<std::string*>(text) += message;
  };
  ASSERT_OK(andon_set_log_sink(sink, &logged));
  Buffer y({0}, {1});
  EXPECT_EQ(run(Buffer({-1}, {1}).tensor, &y.tensor), ANDON_OK);
  ASSERT_OK(andon_set_log_sink(nullptr, nullptr));
  EXPECT_TRUE(std::isnan(y.data[0]));
  EXPECT_NE(logged.find("test.andon:2"), std::string::npos) << logged;
}

TEST_F(CApi, NamesTheTensorThatItRefuses) {
  compile(kLog);
  const auto refuses = [&](void (*spoil)(andon_tensor&), const char* words) {
    Buffer x({1, 2}, {2});
    spoil(x.tensor);
    const andon_status status = run(x.tensor, nullptr);
    const auto named = failed(status, ANDON_ERROR_INPUT, "'x'");
    return named ? failed(status, ANDON_ERROR_INPUT, words) : named;
  };
  EXPECT_TRUE(refuses([](andon_tensor& x) { x.dl_tensor.dtype.bits = 64; }, "float64"));
  EXPECT_TRUE(refuses([](andon_tensor& x) { x.dl_tensor.dtype.code = kDLInt; }, "i32"));
  EXPECT_TRUE(refuses([](andon_tensor& x) { x.dl_tensor.device = {kDLCUDA, 0}; }, "host memory"));
  EXPECT_TRUE(refuses([](andon_tensor& x) { x.dl_tensor.data = nullptr; }, "no memory"));
  EXPECT_TRUE(refuses([](andon_tensor& x) { x.dl_tensor.shape = nullptr; }, "shape"));
  EXPECT_TRUE(refuses([](andon_tensor& x) { x.dl_tensor.shape[0] = -2; }, "negative"));
  EXPECT_TRUE(refuses([](andon_tensor& x) { x.dl_tensor.ndim = -1; }, "rank"));
  EXPECT_TRUE(refuses([](andon_tensor& x) { x.version.major = 2; }, "version 2"));

  Buffer y({7}, {1});
  y.tensor.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  EXPECT_TRUE(
      failed(run(Buffer({1}, {1}).tensor, &y.tensor), ANDON_ERROR_INPUT, "'y' is read-only"));
  y.tensor.flags = DLPACK_FLAG_BITMASK_IS_COPIED;
  EXPECT_TRUE(failed(run(Buffer({1}, {1}).tensor, &y.tensor), ANDON_ERROR_INPUT, "as a copy"));
  EXPECT_EQ(y.data[0], 7);
  EXPECT_TRUE(failed(andon_run(executable_, nullptr, 0, nullptr, 0), ANDON_ERROR_INPUT, "count"));
  EXPECT_TRUE(failed(andon_run(executable_, nullptr, 1, nullptr, 1), ANDON_ERROR_INPUT, "NULL"));
}

TEST_F(CApi, GivesEachKindOfFailureItsStatus) {
  EXPECT_TRUE(
      failed(andon_graph_parse("y = ", "a.andon", &graph_), ANDON_ERROR_INPUT, "a.andon:1"));
  EXPECT_EQ(graph_, nullptr);
  EXPECT_TRUE(failed(andon_options_set(options_, "gaurd", "on"), ANDON_ERROR_INPUT, "'gaurd'"));
  EXPECT_TRUE(failed(andon_options_set(options_, "threads", "2x"), ANDON_ERROR_INPUT, "'2x'"));
  EXPECT_TRUE(failed(andon_options_set(options_, "tune", "yes"), ANDON_ERROR_INPUT, "'yes'"));

  compile("input x: f32[n]\ny = take(x, 5)\noutput y");
  EXPECT_TRUE(failed(run(Buffer({1}, {1}).tensor, nullptr), ANDON_ERROR_INDEX, "5"));
  const andon_value* value = nullptr;
  EXPECT_TRUE(failed(andon_graph_input(graph_, "z", ANDON_F32, "3, 4", &value), ANDON_ERROR_INPUT,
                     "list of sizes"));
  ASSERT_OK(andon_options_set(options_, "device", "vulkan:99"));
  andon_executable* other = nullptr;
  EXPECT_TRUE(failed(andon_compile(graph_, options_, nullptr, &other), ANDON_ERROR_DEVICE, "99"));
}

TEST_F(CApi, GivesTextAndJson) {
  compile(kLog);
  const auto holds = [](char* text, const char* words) {
    const std::unique_ptr<char, void (*)(char*)> owner(text, andon_text_destroy);
    return std::string(text).find(words) != std::string::npos;
  };
  const Buffer x({1}, {1});
  const andon_tensor* inputs = &x.tensor;
  char* text = nullptr;
  ASSERT_OK(andon_graph_to_text(graph_, &text));
  EXPECT_TRUE(holds(text, "input x: f32[n]"));
  ASSERT_OK(andon_plan_json(executable_, &inputs, 1, &text));
  EXPECT_TRUE(holds(text, "\"skeleton\""));
  ASSERT_OK(andon_devices_json(&text));
  EXPECT_TRUE(holds(text, "\"cpu\""));
}

}  // namespace
