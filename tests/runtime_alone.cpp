// Runs a Module with nothing of the compiler linked in. tests/examples/module_test.cpp gives it the
// code of a kernel that maps eight floats to eight floats, and checks what it prints.
#include <iostream>
#include <vector>

#include "runtime/backend.hpp"
#include "support/file_io.hpp"

int main(int count, char** arguments) {
  using namespace andon;
  if (count != 2) return 2;
  constexpr std::int64_t kBytes = 8 * sizeof(float);
  const ir::Code code{"key", "map", ir::deserialise(map_file(arguments[1], 1 << 20).bytes)};
  const auto module = std::make_shared<const ir::Module>(
      ir::Module{.inputs = 1,
                 .outputs = 1,
                 .buffers = {{ir::Memory::input, 0, 0, kBytes}, {ir::Memory::output, 0, 0, kBytes}},
                 .dispatches = {{.code = std::make_shared<const ir::Code>(code),
                                 .buffers = {{0, false}, {1, true}}}},
                 .steps = 1});
  ir::verify(*module);

  const Tensor input = Tensor::from({0, 1, 2, 3, 4, 5, 6, 7}, {8});
  const Tensor output = Tensor::empty(f32, {8});
  runtime::make_cpu_context({})->load(module)->run({{&input, 1}, {&output, 1}, {}});
  for (const float value : output.to_floats()) std::cout << value << ' ';
}
