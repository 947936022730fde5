#include "tests/guards/faulty_graph.hpp"

#include "support/strings.hpp"
#include "tests/support/quantized.hpp"
#include "tests/support/spellings.hpp"

namespace andon::test {
namespace {

using enum FaultKind;

Shape shape_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

Dims with_last(Dims dims, std::int64_t last) {
  dims.back() = last;
  return dims;
}

class Builder {
 public:
  explicit Builder(std::uint64_t seed)
      : random_(seed), dtype_(random_.pick({f32, f32, f16, bf16})) {}

  FaultyGraph build() {
    Dims shape{extent(), extent()};
    if (random_.chance(0.3)) shape.insert(shape.begin(), 2);
    x_ = random_input(shape);
    for (auto left = random_.integer(0, 2); left > 0; --left) add_stage(/*may_absorb=*/true);
    plant();
    // Every stage hands a NaN on, but an infinity may become one, or be absorbed.
    const bool is_nan = made_.planted.kind == nan;
    for (auto left = random_.integer(0, 3); left > 0; --left) add_stage(is_nan);
    finish(is_nan);
    return made_;
  }

 private:
  std::int64_t extent() { return random_.pick({2, 3, 5, 8, 17}); }

  Dims dims() const {
    Dims result;
    for (const Size& size : x_.shape()) result.push_back(size.value());
    return result;
  }

  Dims any_index(const Dims& shape) {
    Dims index;
    for (const std::int64_t size : shape) index.push_back(random_.integer(0, size - 1));
    return index;
  }

  Value input(const Tensor& data) {
    last_ = cat("in", made_.healthy.size());
    made_.healthy[last_] = data;
    made_.faulty[last_] = copy_of(data);
    return made_.graph.input(last_, data.dtype(), shape_of(data.shape()));
  }

  Value random_input(const Dims& shape, double low = -0.5, double high = 0.5) {
    return input(random_tensor(dtype_, shape, random_.bits(), low, high));
  }

  /// Changes an element of the latest input, for the faulty run.
  void corrupt(const Dims& index, double value) { poke(made_.faulty[last_], index, value); }

  Value mark_origin(const Value& value, FaultKind kind, const std::string& op, const Dims& index) {
    made_.planted = {kind, op, "site", index};
    return value.named("site");
  }

  void add_stage(bool may_absorb) {
    if (random_.chance(0.6)) {
      x_ = propagating();
    } else {
      x_ = may_absorb ? absorbing() : x_ + absorbing();
    }
  }

  /// An op that leaves some element NaN or infinite if one was.
  Value propagating() {
    const Dims shape = dims();
    const std::int64_t columns = shape.back();
    switch (random_.integer(0, 26)) {
      case 0: return x_ + random_input(shape);
      case 1: return x_ * random_input({columns}, 0.5, 1.5);
      case 2: return random_input(shape) - x_;
      case 3: return x_ * random_.pick({0.5, -0.5});
      case 4: return matmul(x_, random_input({columns, extent()}));
      case 5: return layer_norm(x_, 1, random_input({columns}));
      case 6: return rms_norm(x_, random_input({columns}, 0.5, 1));
      case 7: return transpose(x_);
      case 8: return reshape(x_, {columns, -1});
      case 9: return concat({random_input(with_last(shape, 3)), x_}, -1);
      case 10: return slice(x_, -1, {}, {}, -1);
      case 11: return cumsum(x_, random_.pick({-1, -2})) * 0.125;
      case 12: return x_ - mean(x_, random_.pick({-1, -2}), keepdims);
      case 13: return sort(x_, random_.pick({-1, -2}), /*descending=*/columns % 2 == 0);
      case 14: return placed_in(random_input(with_last(shape, columns + 3)));
      case 15:
      case 16: return one_row_layer();
      case 17:
      case 18: return through_state();
      case 19: return times_quantized();
      case 20:
      case 21:
      case 22: return through_windows();
      case 23: return through_experts();
      case 24: return attention_gradient();
      case 25: return unrolled_loop();
      default: {
        const auto rotated = [&](std::int64_t i) { return (i + 1) % columns; };
        return take(x_, input(tabulate(i64, {columns}, rotated)), -1);
      }
    }
  }

  /// The value as rows of pixels, through an op that reads every one of them.
  Value through_windows() {
    const std::int64_t channels = x_.size(-2).value();
    const std::int64_t columns = x_.size(-1).value();
    const Value image = reshape(x_, {-1, channels, columns});
    const auto filters = [&](std::int64_t count, std::int64_t depth) {
      return random_input({count, depth, 3}, -0.2, 0.2);
    };
    switch (random_.integer(0, 5)) {
      case 0: return conv(image, filters(extent(), channels), {.stride = {2}, .padding = {1}});
      case 1:
        return conv(image, filters(channels, 1),
                    {.padding = {1}, .groups = static_cast<int>(channels)});
      case 2: return conv_transpose(image, filters(channels, 2), {.stride = {2}});
      case 3: return avg_pool(image, {3}, {.stride = {2}, .padding = {1}});
      case 4: return pad(image, {2, 1}, random_.pick({PadMode::constant, PadMode::circular}));
      default: return resize(image, {columns + 3}, ResizeMode::linear);
    }
  }

  /// Each row times the matrix that it picks.
  Value through_experts() {
    const Value rows = reshape(x_, {-1, 1, x_.size(-1)});
    const Value stack = random_input({3, dims().back(), extent()});
    const Value picks = input(random_tensor(i64, {rows.size(0).value()}, random_.bits(), -3, 2));
    return reshape(matmul(rows, take(stack, picks, 0)), {rows.size(0), -1});
  }

  /// The value as the gradient of attention's result, and what that gives V's.
  Value attention_gradient() {
    const Value q = random_input(with_last(dims(), 2));
    Dims keys = with_last(dims(), 2);
    keys.end()[-2] = 5;
    const Value weights = softmax(matmul(q, transpose(random_input(keys))));
    return matmul(transpose(weights), x_) * 0.25;
  }

  /// Steps whose kernels differ only in an offset.
  Value unrolled_loop() {
    const std::int64_t columns = dims().back();
    const Value w = random_input({columns, columns}, -0.2, 0.2);
    const Value biases = random_input({5, 4 * columns});
    Value h = x_;
    for (int t = 0; t < 5; ++t) h = matmul(h, w) + slice(slice(biases, 0, t, t + 1), 1, 0, columns);
    return h;
  }

  Value times_quantized() {
    const std::string format = random_.pick({"q4_0", "q5_1", "u8_g128"});
    const Value wide = concat({x_, random_input(with_last(dims(), 32 - dims().back() % 32))}, -1);
    const Dims shape{extent(), wide.size(-1).value()};
    const std::string name = cat("w", made_.graph.weights().size());
    const Value w = made_.graph.weight(name, random_quantized(format, shape, random_.bits()));
    return matmul(wide, transpose(cast(w, dtype_))) * 0.25;
  }

  /// `into`, whose rows are longer by three, with all of the value somewhere in it.
  Value placed_in(const Value& into) {
    const Dims shape = dims();
    const std::int64_t start = random_.integer(0, 3);
    const std::int64_t form = random_.integer(0, 3);
    if (form == 0) return update_slice(into, x_, -1, start);
    if (form == 1) {
      return update_slice(into, x_, -1, input(Tensor::from_integers({start}, {})));
    }
    const Value indices = input(tabulate(
        i64, shape, [&](std::int64_t i) { return -1 - (form == 2 ? i % shape.back() : i % 2); }));
    return form == 2 ? scatter(into, indices, x_, -1) : scatter_add(into, indices, x_ * 0.25, -1);
  }

  /// Writes the value to an updated input, and gives what is read back from that.
  Value through_state() {
    const Dims shape = dims();
    const std::int64_t columns = shape.back();
    const std::int64_t form = random_.integer(0, 4);
    if (form == 0) {
      const Value average = random_input(shape);
      const Value next = (average + x_) * 0.5;
      made_.graph.update(average, next);
      return next;
    }
    const Dims longer = with_last(shape, columns + 3);
    if (form == 1) {
      // A cache, whose unused part holds NaNs.
      const Value cache = input(tabulate(
          dtype_, longer, [&](std::int64_t i) { return i % longer.back() == 0 ? 0.25 : kNan; }));
      const Value next = update_slice(cache, x_, -1, 1);
      made_.graph.update(cache, next);
      return slice(next, -1, 0, columns + 1);
    }
    const Value state = random_input(longer);
    const Value next = placed_in(state);
    made_.graph.update(state, next);
    // A read of the old value makes the write wait. The new value need not be read at all.
    if (form == 2) return next + state;
    return form == 3 ? next : x_;
  }

  /// The value as one row, through a norm, products, and a gate or a rotation.
  Value one_row_layer() {
    Value row = reshape(x_, {1, -1});
    if (row.size(1).value() < 16) row = concat({row, random_input({1, 16})}, 1);
    const std::int64_t depth = row.size(1).value();
    if (random_.chance(0.6)) row = rms_norm(row, random_input({depth}, 0.5, 1));
    const auto linear = [&] {
      return reshape(matmul(row, transpose(random_input({24, depth}, -0.1, 0.1))), {3, 8});
    };
    const Value first = linear();
    if (random_.chance(0.5)) return silu(first) * linear();
    const Value turned = concat({-slice(first, 1, 4), slice(first, 1, 0, 4)}, 1);
    const Value cosines = random_input({8});
    return first * cosines + turned * random_input({8});
  }

  /// An op of the same shape that hands every NaN on, and may turn an infinity finite.
  Value absorbing() {
    const Dims shape = dims();
    switch (random_.integer(0, 7)) {
      case 0: return tanh(x_);
      case 1: return relu(x_);
      case 2: return gelu(x_, random_.chance(0.5));
      case 3: return 1 / (1 + exp(x_ * -100));
      case 4: return softmax(x_, random_.pick({-1, -2}));
      case 5: return softmax(x_ + mask(shape));
      case 6: {
        Spelling spelling = random_spelling(random_);
        // The forms that zero rows may hide a NaN.
        spelling.form = random_.pick({Form::softmax, Form::four_passes, Form::divide_last});
        const Value keys = random_input(shape);
        return spell_attention(made_.graph, x_, keys, random_input(shape), spelling);
      }
      default: {
        const Value keys = random_input(shape);
        return attention(x_, keys, random_input(shape), {.causal = random_.chance(0.5)});
      }
    }
  }

  /// It hides some of each row, but never the first element.
  Value mask(const Dims& shape) {
    const double hidden = dtype_ == f32 && random_.chance(0.5) ? kLowest : -kInf;
    return input(tabulate(dtype_, shape, [&](std::int64_t i) {
      return i % shape.back() > 0 && random_.chance(0.3) ? hidden : 0;
    }));
  }

  void plant() {
    // Only f32 is sure to overflow: a fused kernel carries an f16 beyond its range.
    switch (random_.integer(0, dtype_ == f32 ? 7 : 1)) {
      case 0: return plant_in_input();
      case 1: return plant_invalid_operand();
      case 2:
      case 3: return plant_overflow();
      case 4: return plant_lost_row();
      case 5: return plant_in_expert();
      case 6: return plant_in_recomputed_scores();
      default: return plant_product_overflow();
    }
  }

  void plant_in_input() {
    const Dims shape = dims();
    const std::int64_t use = random_.integer(0, 4);
    const Dims own = use == 0 ? Dims{shape.back(), extent()} : shape;
    const Value bad = random_input(own);
    const Dims index = any_index(own);
    const bool is_nan = random_.chance(0.5);
    corrupt(index, is_nan ? kNan : kInf);
    made_.planted = {is_nan ? nan : positive_inf, "input", last_, index};
    switch (use) {
      case 0: x_ = matmul(x_, bad); break;
      case 1: x_ = x_ + bad; break;
      case 2: x_ = bad * x_; break;
      case 3: x_ = concat({x_, bad}, -2); break;
      default: x_ = attention(x_, x_, bad); break;
    }
  }

  void plant_invalid_operand() {
    const Dims shape = dims();
    const Dims index = any_index(shape);
    const std::int64_t choice = random_.integer(0, 6);
    if (choice == 6) {
      const Value scores = x_ + mask(shape);
      for (std::int64_t i = 0; i < shape.back(); ++i) corrupt(with_last(index, i), -kInf);
      x_ = mark_origin(softmax(scores), nan, "softmax", with_last(index, 0));
      made_.fills_row = true;
      return;
    }
    const Value f = random_input(shape, 2, 3);
    corrupt(index, choice < 3 ? -5 : 0);
    switch (choice) {
      case 0: x_ = mark_origin(log(tanh(x_) + f), nan, "log", index); break;
      case 1: x_ = mark_origin(sqrt(tanh(x_) + f), nan, "sqrt", index); break;
      case 2: x_ = mark_origin(rsqrt(tanh(x_) + f), nan, "rsqrt", index); break;
      case 3: x_ = mark_origin(sin(f) * x_ / f, nan, "div", index); break;
      case 4: x_ = mark_origin((tanh(x_) + 2) / f, positive_inf, "div", index); break;
      default: x_ = x_ + mark_origin(log(f), negative_inf, "log", index); break;
    }
  }

  void plant_overflow() {
    const Dims shape = dims();
    const Dims index = any_index(shape);
    const std::int64_t choice = random_.integer(0, 4);
    const double sign = choice == 0 ? 1 : random_.pick({1, -1});
    const FaultKind kind = sign > 0 ? positive_inf : negative_inf;
    const Value f = random_input(shape);
    corrupt(index, sign * 3e38);
    switch (choice) {
      case 0: x_ = mark_origin(exp(tanh(x_) + f), kind, "exp", index); break;
      case 1: x_ = mark_origin(f * (tanh(x_) + 3), kind, "mul", index); break;
      case 2: x_ = mark_origin((x_ + f) + f, kind, "add", index); break;
      case 3: x_ = cast(mark_origin(cast(tanh(x_) + f, f16), kind, "cast", index), f32); break;
      default:
        corrupt(with_last(index, (index.back() + 1) % shape.back()), sign * 3e38);
        x_ = x_ + mark_origin(sum(f, -1, keepdims), kind, "sum", with_last(index, 0));
        break;
    }
  }

  /// Two huge factors meet in one element of a product, and meet only zeros in the others.
  void plant_product_overflow() {
    const Dims shape = dims();
    const std::int64_t depth = extent();
    const std::int64_t inner = random_.integer(0, depth - 1);
    const auto factor = [&](const Dims& own, const Dims& index, double huge) {
      const Value value = input(tabulate(f32, own, [&](std::int64_t i) {
        return i % depth == inner ? 0 : random_.real(-0.5, 0.5);
      }));
      corrupt(with_last(index, inner), huge);
      return value;
    };
    const Dims index = any_index(shape);
    const bool in_attention = shape.size() == 2 && random_.chance(0.5);
    const double sign = in_attention ? 1 : random_.pick({1, -1});
    const Value a = factor(with_last(shape, depth), index, 1e25);
    const Value b = factor({shape.back(), depth}, {index.back(), 0}, sign * 1e25);
    if (in_attention) {
      x_ = mark_origin(attention(a, b, transpose(x_)), positive_inf, "attention", index);
    } else {
      x_ = x_ + mark_origin(matmul(a, transpose(b)), sign > 0 ? positive_inf : negative_inf,
                            "matmul", index);
    }
  }

  /// One token overflows with the matrix that it picks. There may be enough of them to be grouped.
  void plant_in_expert() {
    const bool many = random_.chance(0.3);
    const std::int64_t tokens = many ? 128 : extent();
    const std::int64_t width = many ? 128 : extent();
    const Dims index = any_index({tokens, 1, width});
    const auto factor = [&](const Dims& shape, std::int64_t step, const Dims& at) {
      const Value value = input(tabulate(f32, shape, [&](std::int64_t i) {
        return i / step % width == 0 ? 0 : random_.real(-0.1, 0.1);
      }));
      corrupt(at, 1e25);
      return value;
    };
    const Value h = factor({tokens, 1, width}, 1, {index[0], 0, 0});
    const Value stack = factor({3, width, width}, width, {index[0] % 3, 0, index[2]});
    const Value picks = input(tabulate(i32, {tokens}, [](std::int64_t i) { return i % 3; }));
    x_ = x_ + mean(mark_origin(matmul(h, take(stack, picks, 0)), positive_inf, "matmul", index));
  }

  /// A score overflows where attention's gradient computes it again.
  void plant_in_recomputed_scores() {
    const Dims index = any_index({dims().back(), 5});
    const auto factor = [&](std::int64_t rows, std::int64_t row) {
      const Value value = input(tabulate(
          f32, {rows, 2}, [&](std::int64_t i) { return i % 2 == 0 ? 0 : random_.real(-1, 1); }));
      corrupt({row, 0}, 1e25);
      return value;
    };
    const Value q = factor(dims().back(), index[0]);
    const Value k = factor(5, index[1]);
    const Value scores = mark_origin(matmul(q, transpose(k)), positive_inf, "matmul", index);
    x_ = matmul(reshape(x_, {-1, dims().back()}), softmax(scores));
  }

  /// Every score of one query overflows to -Inf, so that its row looks like one that a mask hides.
  void plant_lost_row() {
    const std::int64_t keys = dims().back();
    const std::int64_t queries = extent();
    const std::int64_t query = random_.integer(1, queries - 1);
    const Value q = input(tabulate(f32, {queries, 2}, [](std::int64_t i) { return i % 2; }));
    corrupt({query, 0}, -1e25);
    const Value k = input(tabulate(f32, {keys, 2}, [&](std::int64_t i) {
      return i % 2 == 0 ? 1e25 : random_.real(-0.5, 0.5);
    }));
    const Value v = transpose(x_);
    const AttentionOptions options{.causal = random_.chance(0.5), .offset = random_.integer(-1, 1)};
    // Each mask hides all of the first row, and never the first key of another.
    const DType mask_type = random_.pick({boolean, f32});
    const Tensor visible = tabulate(mask_type, {queries, keys}, [&](std::int64_t i) {
      const bool hidden = i < keys || (i % keys > 0 && random_.chance(0.3));
      if (mask_type == boolean) return hidden ? 0.0F : 1.0F;
      return hidden ? -kInf : 0.0F;
    });
    const Value y = random_.chance(0.3) ? attention(q, k, v, options)
                                        : attention(q, k, v, input(visible), options);
    Dims index{query, 0};
    if (v.rank() == 3) index.insert(index.begin(), 0);
    x_ = mark_origin(y, negative_inf, "attention", index);
  }

  /// Logits with a mask's -Inf, scaled as a sampler does. Their NaNs still come out.
  Value sampled_logits() {
    const Dims shape = dims();
    const Value hidden = input(tabulate(dtype_, shape, [&](std::int64_t i) {
      return i % shape.back() > 0 && random_.chance(0.3) ? -kInf : 0;
    }));
    Value logits = x_ + hidden;
    const Value factor = random_input(random_.chance(0.5) ? shape : with_last(shape, 1), 1, 2);
    logits = random_.chance(0.5) ? logits / factor : factor * logits;
    return random_.chance(0.5) ? log_softmax(logits) : logits;
  }

  /// A comparison of all of a value, beside a test for NaN of only the part that has none.
  Value partly_tested() {
    const Value both = concat({random_input(dims()), x_});
    made_.graph.output("bad", isnan(slice(both, 0, 0, dims().front())));
    return both > 0;
  }

  /// A sum that often has more terms than the diagnosis interprets.
  Value long_sum() { return mean(abs(reshape(x_, {-1, 1}) - random_input({1024}))); }

  void finish(bool is_nan) {
    const std::int64_t choice = random_.integer(0, 19);
    if (choice == 0) x_ = tanh(guard(x_));
    if (choice == 1 && is_nan) x_ = where(x_ > 0, x_, 0);
    if (choice == 2 && is_nan) x_ = argmax(x_, -1);
    if ((choice == 3 || choice == 4) && is_nan) x_ = partly_tested();
    if (choice == 5) x_ = long_sum();
    if (choice >= 6 && choice <= 8 && is_nan) x_ = sampled_logits();
    if (choice == 9 && is_nan) x_ = argsort(x_, -1, /*descending=*/false, 1);
    if (choice == 10 || choice == 11) {
      const Value state = random_input(with_last(dims(), dims().back() + 3));
      made_.graph.update(state, placed_in(state));
      x_ = tanh(random_input({2}));
    }
    made_.graph.output("y", x_);
  }

  Random random_;
  DType dtype_;
  FaultyGraph made_;
  Value x_;
  std::string last_;
};

}  // namespace

FaultyGraph faulty_graph(std::uint64_t seed) { return Builder(seed).build(); }

}  // namespace andon::test
