// The views of an andon.Tensor: indexing, transposing and reshaping, on the host or on a device.
#include <algorithm>
#include <numeric>

#include "binding.hpp"

namespace andon::python {
namespace {

std::string text_of(const Dims& dims) { return nb::repr(nb::list(to_tuple(dims))).c_str(); }

/// A bool is an int to Python, but NumPy takes it for a mask.
std::optional<std::int64_t> as_integer(nb::handle object) {
  if (PyIndex_Check(object.ptr()) == 0 || PyBool_Check(object.ptr())) return std::nullopt;
  const Py_ssize_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) {
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
    PyErr_Clear();  // Arrays of any shape claim to be integers.
    return std::nullopt;
  }
  return value;
}

/// The integers of `f(2, 3)` or `f((2, 3))`.
Dims integer_arguments(const nb::args& arguments, const std::string& method) {
  const bool whole = arguments.size() == 1 && (nb::isinstance<nb::tuple>(arguments[0]) ||
                                               nb::isinstance<nb::list>(arguments[0]));
  const nb::handle items = whole ? nb::handle(arguments[0]) : nb::handle(arguments);
  Dims integers;
  for (const nb::handle item : items) {
    const std::optional<std::int64_t> integer = as_integer(item);
    if (!integer) fail_type(method + ": it takes integers, not " + class_of(item));
    integers.push_back(*integer);
  }
  return integers;
}

/// Builds a view from the parts of a basic index, left to right.
class Indexer {
 public:
  explicit Indexer(const Tensor& tensor) : tensor_(tensor) {}

  void add_axis() {
    shape_.push_back(1);
    strides_.push_back(0);
  }

  void keep(int axes) {
    for (const int end = axis_ + axes; axis_ < end; ++axis_) {
      shape_.push_back(size());
      strides_.push_back(stride());
    }
  }

  void slice(nb::handle part) {
    const auto [start, stop, step, length] = nb::borrow<nb::slice>(part).compute(size());
    if (length > 0) offset_ += start * stride();
    shape_.push_back(static_cast<std::int64_t>(length));
    strides_.push_back(length > 1 ? step * stride() : stride());
    ++axis_;
  }

  void select(std::int64_t index) {
    if (index < -size() || index >= size()) {
      throw Error(ErrorKind::index, "the index " + std::to_string(index) + " is outside axis " +
                                        std::to_string(axis_) + " of " + text_of(tensor_.shape()));
    }
    offset_ += (index < 0 ? index + size() : index) * stride();
    ++axis_;
  }

  Tensor finish() {
    keep(tensor_.rank() - axis_);
    return tensor_.view(shape_, strides_, offset_);
  }

 private:
  std::int64_t size() const { return tensor_.shape()[axis_]; }
  std::int64_t stride() const { return tensor_.strides()[axis_]; }

  const Tensor& tensor_;
  int axis_ = 0;
  Dims shape_;
  Dims strides_;
  std::int64_t offset_ = 0;
};

Tensor indexed(const Tensor& tensor, nb::handle key) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int ellipses = 0;
  int spare_axes = tensor.rank();
  for (const nb::handle part : parts) {
    if (part.is(nb::ellipsis())) {
      ++ellipses;
    } else if (!part.is_none()) {
      --spare_axes;
    }
  }
  if (ellipses > 1) throw Error(ErrorKind::index, "an index may have only one '...'");
  if (spare_axes < 0) {
    throw Error(ErrorKind::index, "too many indices for the shape " + text_of(tensor.shape()));
  }
  Indexer indexer(tensor);
  for (const nb::handle part : parts) {
    if (part.is_none()) {
      indexer.add_axis();
    } else if (part.is(nb::ellipsis())) {
      indexer.keep(spare_axes);
    } else if (nb::isinstance<nb::slice>(part)) {
      indexer.slice(part);
    } else if (const std::optional<std::int64_t> index = as_integer(part)) {
      indexer.select(*index);
    } else {
      fail_type("a Tensor's index holds integers, slices, None and '...', not " + class_of(part));
    }
  }
  return indexer.finish();
}

Tensor transposed(const Tensor& tensor, const Dims& given) {
  const int rank = tensor.rank();
  Dims in_order(tensor.shape().size());
  std::iota(in_order.begin(), in_order.end(), 0);
  Dims axes = given;
  if (given.empty()) {
    if (rank < 2) {
      throw Error(ErrorKind::input,
                  "transpose: the shape " + text_of(tensor.shape()) + " has no two axes to swap");
    }
    axes = in_order;
    std::swap(axes[rank - 2], axes[rank - 1]);
  }
  for (std::int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  if (!std::ranges::is_permutation(axes, in_order)) {
    throw Error(ErrorKind::input, "transpose: the axes " + text_of(given) +
                                      " must name each axis of " + text_of(tensor.shape()) +
                                      " once");
  }
  Dims shape;
  Dims strides;
  for (const std::int64_t axis : axes) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(tensor.strides()[axis]);
  }
  return tensor.view(shape, strides);
}

/// `given` with its -1, if it has one, replaced so that it holds the tensor's elements.
Dims completed_shape(const Tensor& tensor, const Dims& given) {
  Dims shape = given;
  const auto unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  std::int64_t count = 1;
  bool valid = true;
  for (const std::int64_t size : shape) {
    valid = valid && size >= 0 && !__builtin_mul_overflow(count, size, &count);
  }
  if (valid && unknown != shape.end()) {
    valid = count > 0;
    if (valid) *unknown = tensor.size() / count;
    count *= *unknown;
  }
  if (!valid || count != tensor.size()) {
    throw Error(ErrorKind::input, "reshape: the shape " + text_of(given) +
                                      " can't hold the elements of " + text_of(tensor.shape()));
  }
  return shape;
}

Tensor reshaped(const Tensor& tensor, const Dims& given) {
  const Dims shape = completed_shape(tensor, given);
  if (tensor.is_contiguous()) return tensor.view(shape);
  // From the innermost outwards, each new axis takes its elements from a run: a number of steps of
  // one stride. A run grows by the next old axis, if that axis carries on where the run ends.
  Dims strides(shape.size());
  std::int64_t steps = 1;
  std::int64_t stride = 1;
  int old_axis = tensor.rank();
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (steps % shape[axis] != 0) {
      const std::int64_t size = tensor.shape()[--old_axis];
      if (size == 1) continue;
      if (steps == 1) {
        stride = tensor.strides()[old_axis];
      } else if (tensor.strides()[old_axis] != steps * stride) {
        throw Error(ErrorKind::input, "reshape: " + text_of(tensor.shape()) + " with the strides " +
                                          text_of(tensor.strides()) + " has no view of shape " +
                                          text_of(shape) + "; call contiguous() first");
      }
      steps *= size;
    }
    strides[axis] = stride;
    stride *= shape[axis];
    steps /= shape[axis];
  }
  return tensor.view(shape, strides);
}

}  // namespace

void bind_views(nb::class_<PyTensor>& tensor) {
  tensor
      .def(
          "__getitem__",
          [](const PyTensor& self, nb::handle key) {
            return PyTensor{indexed(self.tensor, key), self.read_only};
          },
          nb::arg("key").none())
      .def("transpose",
           [](const PyTensor& self, const nb::args& axes) {
             return PyTensor{transposed(self.tensor, integer_arguments(axes, "transpose")),
                             self.read_only};
           })
      .def_prop_ro("mT",
                   [](const PyTensor& self) {
                     return PyTensor{transposed(self.tensor, {}), self.read_only};
                   })
      .def("reshape", [](const PyTensor& self, const nb::args& shape) {
        return PyTensor{reshaped(self.tensor, integer_arguments(shape, "reshape")), self.read_only};
      });
}

}  // namespace andon::python
