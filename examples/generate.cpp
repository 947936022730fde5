// Runs a graph that generate.py saved, on token ids, and prints the ids that follow them.
//
//   andon_generate model.andon model.safetensors 504 3426 314
#include <andon/andon.hpp>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

int main(int count, char** arguments) try {
  if (count < 4) {
    std::cerr << "usage: andon_generate GRAPH.andon WEIGHTS.{safetensors,gguf} TOKEN...\n";
    return 2;
  }
  const std::string file = arguments[2];
  const andon::Executable model = andon::compile(
      andon::Graph::load(arguments[1]), {},
      file.ends_with(".gguf") ? andon::load_gguf(file).tensors : andon::load_safetensors(file));
  std::vector<std::int64_t> tokens;
  for (int i = 3; i < count; ++i) tokens.push_back(std::stoll(arguments[i]));

  // The caches stay on the device, and each call appends to them in place.
  andon::TensorMap inputs;
  std::int64_t capacity = 0;
  for (const andon::Port& cache : model.updates()) {
    andon::Dims shape;
    for (const andon::Size& size : cache.shape) shape.push_back(size.value());
    capacity = shape.at(1);
    inputs[cache.name] = andon::Tensor::empty(cache.dtype, shape, model.device());
  }

  std::int64_t past = 0;
  do {
    inputs["tokens"] = andon::Tensor::from_integers(tokens, {std::ssize(tokens)});
    inputs["seed"] = andon::Tensor::from_integers({past}, {});
    const andon::Tensor next = model(inputs, {}, {{"past", past}})["next"];
    past += std::ssize(tokens);
    tokens = next.to_integers();
    std::cout << tokens[0] << ' ' << std::flush;
  } while (past < capacity);
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << "andon_generate: " << error.what() << '\n';
  return 1;
}
