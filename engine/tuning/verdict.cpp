#include "engine/tuning/verdict.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "codegen/alternatives.hpp"
#include "support/digest.hpp"
#include "support/disk_cache.hpp"
#include "support/fields.hpp"

namespace andon::engine {
namespace {

/// 1 for each choice that only one of them makes, and about 1 for each doubling of any other.
double choices_apart(const codegen::Choices& a, const codegen::Choices& b) {
  const auto scale = [](std::int64_t value) { return std::asinh(static_cast<double>(value)); };
  auto total = static_cast<double>(a.size() + b.size());
  for (const auto& [name, value] : a) {
    const auto other = b.find(name);
    if (other != b.end()) total += std::abs(scale(value) - scale(other->second)) - 2;
  }
  return total;
}

}  // namespace

Dims extents_of(const codegen::ScheduleRequest& request) {
  Dims extents;
  for (const ir::Dim& extent : request.kernel.extents) {
    extents.push_back(extent.in(request.parameters));
  }
  return extents;
}

std::string digest_of_code(const codegen::Schedule& schedule) {
  return digest("variant", schedule.variant);
}

std::string verdict_key(std::string_view device, const codegen::ScheduleRequest& request,
                        const codegen::Schedule& usual) {
  std::string key = key_of(device, usual.variant, request.wide_offsets, request.forced);
  for (const std::int64_t extent : extents_of(request)) {
    append_key(key, std::bit_ceil(static_cast<std::uint64_t>(extent)));
  }
  return "tuning " + digest(key, request.kernel.key);
}

// The cache checks an entry's bytes, and gives only those that this build wrote. CBOR, unlike
// JSON's text, can hold an infinite cost.

std::optional<Verdict> load_verdict(const std::string& key) {
  const std::optional<std::string> bytes = cache_load(key);
  if (!bytes) return std::nullopt;
  const nlohmann::json saved = nlohmann::json::from_cbor(*bytes);
  Verdict verdict{{.extents = saved["extents"].get<Dims>(),
                   .winner = saved["winner"],
                   .untried = saved["untried"]},
                  saved["code"]};
  for (const nlohmann::json& tried : saved["schedules"]) {
    verdict.tuning.schedules.push_back(
        {tried[0], tried[1].get<codegen::Choices>(), tried[2], tried[3], tried[4]});
  }
  return verdict;
}

void store_verdict(const std::string& key, const Verdict& verdict) {
  const Tuning& tuning = verdict.tuning;
  nlohmann::json saved{{"extents", tuning.extents},
                       {"winner", tuning.winner},
                       {"untried", tuning.untried},
                       {"code", verdict.code}};
  for (const auto& [method, choices, cost, seconds, refusal] : tuning.schedules) {
    saved["schedules"].push_back(nlohmann::json::array({method, choices, cost, seconds, refusal}));
  }
  std::string bytes;
  nlohmann::json::to_cbor(saved, bytes);
  cache_store(key, bytes);
}

codegen::Schedule apply_verdict(const std::shared_ptr<const Verdict>& verdict,
                                const codegen::ScheduleRequest& request, codegen::Schedule usual) {
  const std::shared_ptr<const Tuning> tuning(verdict, &verdict->tuning);
  if (tuning->winner == 0) {
    usual.tuning = tuning;
    return usual;
  }
  const std::vector<codegen::Alternative> all = codegen::alternatives(request);
  std::vector<std::pair<double, std::size_t>> nearest;
  for (std::size_t i = 0; i < all.size(); ++i) {
    nearest.emplace_back(choices_apart(all[i].choices, tuning->schedules[tuning->winner].choices),
                         i);
  }
  std::ranges::sort(nearest);
  for (const auto& [apart, i] : nearest) {
    try {
      codegen::Schedule schedule = all[i].realize();
      if (digest_of_code(schedule) != verdict->code) continue;
      schedule.tuning = tuning;
      return schedule;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::limit) throw;
    }
  }
  return usual;
}

}  // namespace andon::engine
