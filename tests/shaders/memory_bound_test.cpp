// The map, reduce and scan shaders, for GPUs that are not present.
#include "tests/shaders/offline.hpp"

namespace andon::test {
namespace {

class MemoryBound : public OnOtherGpus {};
ANDON_ON_OTHER_GPUS(MemoryBound);

TEST_P(MemoryBound, ShadersValidateAndFit) {
  struct Form {
    DType dtype;
    Shape shape;
    Value (*build)(const Value&);
  };
  const std::vector<Form> forms{{f32, {"n", 4000}, [](const Value& x) { return softmax(x); }},
                                {f16, {3, "n"}, [](const Value& x) { return log_softmax(x); }},
                                {i64, {9000, 64}, [](const Value& x) { return max(x, 0); }},
                                {i64, {5000}, [](const Value& x) { return cumsum(x); }},
                                {i64, {99, 77}, [](const Value& x) { return transpose(x); }}};
  for (const Form& form : forms) {
    Graph graph;
    graph.output("y", form.build(graph.input("x", form.dtype, form.shape)));
    const vulkan::Shader shader = OneKernel(graph).shaders(target, {{"n", 600}}).at(0);
    SCOPED_TRACE(shader.glsl.substr(0, shader.glsl.find('\n')));
    EXPECT_LE(shared_bytes(vulkan::compile_glsl(target.gpu, shader.glsl)), target.gpu.shared_bytes);
    EXPECT_LE(shader.threads, target.gpu.max_workgroup_threads);
    if (shader.glsl.find("subgroupShuffle") != std::string::npos) {
      EXPECT_EQ(shader.subgroup_size, target.gpu.subgroup_size) << "shuffles need a pinned size";
    }
  }
}

}  // namespace
}  // namespace andon::test
