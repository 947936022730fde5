#include "codegen/alternatives.hpp"

#include <boost/pfr/core_name.hpp>

#include "codegen/cpu/schedule/candidates.hpp"
#include "codegen/vulkan/schedule/candidates.hpp"
#include "support/fields.hpp"
#include "support/strings.hpp"

namespace andon::codegen {
namespace {

/// The names come from the candidate's type, so a new decision needs no code here.
template <typename T>
void add_choices(const std::string& path, const T& value, Choices& choices) {
  const auto add = [&](const auto& name, const auto& part) {
    add_choices(cat(path, path.empty() ? "" : ".", name), part, choices);
  };
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    choices[path] = static_cast<std::int64_t>(value);
  } else if constexpr (requires { value.has_value(); }) {
    if (value) add_choices(path, *value, choices);
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    std::visit([&](const auto& held) { add_choices(path, held, choices); }, value);
  } else if constexpr (requires { value.begin(); }) {
    for (int i = 0; const auto& item : value) add(i++, item);
  } else {
    static constexpr auto kNames = boost::pfr::names_as_array<T>();
    std::size_t i = 0;
    for_each_field(value, [&](const auto& field) { add(kNames[i++], field); });
  }
}

template <typename Candidate>
std::vector<Alternative> bind_all(const ScheduleRequest& request,
                                  const std::vector<Candidate>& candidates,
                                  double (*cost)(const ScheduleRequest&, const Candidate&),
                                  Schedule (*realize)(const ScheduleRequest&, const Candidate&)) {
  std::vector<Alternative> all;
  for (const Candidate& candidate : candidates) {
    Alternative& added = all.emplace_back();
    add_choices("", candidate, added.choices);
    added.cost = std::bind_front(cost, std::cref(request), candidate);
    added.realize = std::bind_front(realize, std::cref(request), candidate);
  }
  return all;
}

}  // namespace

std::vector<Alternative> alternatives(const ScheduleRequest& request) {
  switch (request.target.backend) {
    case Backend::cpu:
    case Backend::reference:
      return bind_all(request, cpu::candidates(request), cpu::cost, cpu::realize);
    case Backend::vulkan:
      return bind_all(request, vulkan::candidates(request), vulkan::cost, vulkan::realize);
  }
  unhandled_enumerator();
}

}  // namespace andon::codegen
