#include "runtime/step/matrix_stage.h"

#include <cmath>
#include <cstring>

#include "runtime/engine/convert.h"
#include "runtime/engine/thread_pool.h"
#include "runtime/registry.h"

namespace optim {
namespace {

// All threads work on a larger matrix together, so that none needs copies of its own.
constexpr int64_t kLargeMatrix = int64_t{4} << 20;
// The least that a wave holds for each thread. Small matrices then come in numbers.
constexpr int64_t kThreadsWave = int64_t{1} << 18;
// What it holds if the host's threads do not decide: enough to fill a GPU, in each process.
constexpr int64_t kFixedWave = int64_t{12} << 20;

bool is_large(int64_t rows, int64_t columns) { return rows * columns > kLargeMatrix; }

double cost_of(int64_t rows, int64_t columns) {
  const auto [shorter, longer] = std::minmax(rows, columns);
  return static_cast<double>(shorter * shorter) * static_cast<double>(3 * longer + 7 * shorter);
}

// Whether the other threads would long wait for the one that took the costliest of some matrices.
bool holds_up(double cost, double total) {
  return cost * static_cast<double>(thread_count()) > 1.25 * total;
}

// The highest cost of a matrix that any wave of these stacks gives to one thread.
double most_for_a_thread(std::vector<Stack> stacks) {
  const auto cost = [](const Stack& stack) { return cost_of(stack.rows, stack.columns); };
  std::ranges::sort(stacks, {}, cost);
  double total = 0, most = 0;
  for (const Stack& stack : stacks) {
    if (is_large(stack.rows, stack.columns)) continue;
    total += cost(stack) * static_cast<double>(stack.count * stack.splits);
    if (!holds_up(cost(stack), total)) most = cost(stack);
  }
  return most;
}

// A matrix of f64 is within f32's range once it is normalized. Each row then narrows into its own
// first half, and widens from the end backwards.
template <typename From, typename To>
void convert_rows(const MatrixView& matrix) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    auto* const bytes = reinterpret_cast<std::byte*>(matrix.at(row, 0));
    for (int64_t i = 0; i < matrix.columns; ++i) {
      const int64_t column = sizeof(To) < sizeof(From) ? i : matrix.columns - 1 - i;
      From from;
      std::memcpy(&from, bytes + bytes_of<From>(column), sizeof(from));
      const auto to = static_cast<To>(from);
      std::memcpy(bytes + bytes_of<To>(column), &to, sizeof(to));
    }
  }
}

}  // namespace

// ---- Waves

MatrixStage::Order MatrixStage::order_of(const Param& param) const {
  const Stack stack = group_of(param).matrices().stack_of(param.whole_shape());
  return {-stack.rows * stack.columns, stack.rows};
}

int64_t MatrixStage::share_of(const Param& param) const {
  const int64_t sharers = param.peers ? std::ssize(param.peers->parts) : 1;
  return (param.elements + param.elsewhere) / sharers;
}

// A matrix like the first for each thread, or for each process.
int64_t MatrixStage::wave_elements(const Param& first) const {
  const Stack stack = group_of(first).matrices().stack_of(first.whole_shape());
  const int64_t elements = stack.rows * stack.columns;
  if (store_.messenger) return std::max(kFixedWave, elements);
  if (store_.multiplier_for(first.home) != nullptr) return kFixedWave;
  return is_large(stack.rows, stack.columns) ? 0
                                             : thread_count() * std::max(kThreadsWave, elements);
}

size_t MatrixStage::wave_length(std::span<const Update> updates) const {
  int64_t room = wave_elements(*updates[0].param) - share_of(*updates[0].param);
  size_t count = 1;
  while (count < updates.size() && (room -= share_of(*updates[count].param)) >= 0) ++count;
  return count;
}

int64_t MatrixStage::plan_bytes() const {
  const auto takes_part = [](const Param& param) {
    return !param.frozen && param.rule().takes_matrices() && param.elements + param.elsewhere > 0;
  };
  int64_t all = 0, matrices = 0;
  Format widest = Format::kF32;
  std::vector<Stack> stacks;
  for (const Param& param : store_.params()) {
    if (!takes_part(param)) continue;
    group_of(param).matrices().check(param.whole_shape(), param.name);
    const Stack& stack =
        stacks.emplace_back(group_of(param).matrices().stack_of(param.whole_shape()));
    all += param.elements + param.elsewhere + kCacheLineBytes;
    matrices += stack.count * stack.splits;
    if (param.format == Format::kF64) widest = Format::kF64;
  }
  const double most = most_for_a_thread(std::move(stacks));
  int64_t terms = 0, room = 0;
  for (const Param& param : store_.params()) {
    if (!takes_part(param)) continue;
    const auto [count, splits, rows, columns] =
        group_of(param).matrices().stack_of(param.whole_shape());
    const int64_t whole = param.elements + param.elsewhere;
    const int64_t wave = std::min(all, std::max(wave_elements(param), whole));
    // A replica has the terms of all processes' turns. A shard has its part of those, and its own.
    const int64_t sharers = param.peers ? std::ssize(param.peers->parts) : 1;
    terms = std::max(terms, param.elsewhere > 0 ? 2 * wave + whole : std::min(all, sharers * wave));
    if (const Multiplier* multiplier = store_.multiplier_for(param.home)) {
      const int64_t batch =
          std::min(matrices, divide_up(wave + (sharers > 1 ? whole : 0), rows * columns));
      room = std::max(room,
                      batch * room_for_caller(rows, columns) * element_bytes(multiplier->format));
    } else {
      const int64_t threads = thread_count();
      const bool splits_it = is_large(rows, columns) || cost_of(rows, columns) > most;
      const int64_t spread = splits_it ? 1 : std::min(threads, matrices);
      room = std::max(room, bytes_of<float>(threads * Team::floats_each() +
                                            spread * room_to_iterate(rows, columns)));
    }
  }
  return all == 0 ? 0 : with_spare(storage_bytes(widest, terms)) + with_spare(room);
}

// ---- Running one

void MatrixStage::run(std::span<const Update> wave, bool rehearses) {
  rehearses_ = rehearses;
  exchange_.assign(wave, options_);
  if (!rehearses) exchange_.move(Exchange::Direction::kGather, store_.messenger);
  list_items(wave);
  find_factors();

  on_host_.clear();
  for (std::span<const Item> rest = items_; !rest.empty();) {
    const auto differs = [&first = rest[0]](const Item& item) {
      return item.shape != first.shape || item.site() != first.site() ||
             !std::ranges::equal(item.options->iterations(), first.options->iterations());
    };
    const std::span<const Item> batch(rest.begin(), std::ranges::find_if(rest, differs));
    if (const Multiplier* multiplier = store_.multiplier_for(batch[0].site())) {
      run_by_caller(batch, *multiplier);
    } else {
      on_host_.insert(on_host_.end(), batch.begin(), batch.end());
    }
    rest = rest.subspan(batch.size());
  }
  if (!on_host_.empty()) run_on_host(on_host_);
  if (!rehearses) exchange_.move(Exchange::Direction::kScatter, store_.messenger);
}

void MatrixStage::list_items(std::span<const Update> wave) {
  items_.clear();
  for (size_t index = 0; const Update& update : wave) {
    const Tensor& whole = exchange_.whole(index++);
    if (whole.elements == 0) continue;
    const MatrixOptions& matrices = group_of(*update.param).matrices();
    const auto [count, splits, rows, columns] = matrices.stack_of(whole.shape);
    for (int64_t i = 0; i < count * splits; ++i) {
      const int64_t first = (i / splits * rows * splits + i % splits) * columns;
      items_.push_back({whole.address() + storage_bytes(whole.format, first),
                        whole.format,
                        {rows, columns},
                        {splits * columns, 1},
                        &matrices});
    }
  }
}

void MatrixStage::find_factors() {
  plan_.clear();
  for (const Item& item : items_) plan_.add(kernels().sum_squares, item.view());
  plan_.prepare(/*groups=*/1);
  if (rehearses_) return;
  plan_.run();
  for (size_t job = 0; Item& item : items_) {
    const double norm = plan_.norm(job++);
    item.factor = norm == 0 ? 0 : 1 / std::max(norm, item.options->least_norm());
  }
}

void MatrixStage::run_plan() {
  plan_.prepare();
  if (!rehearses_) plan_.run();
  plan_.clear();
}

Address MatrixStage::reserve_room(Queue* site, int64_t bytes) {
  const auto found = std::ranges::find(rooms_, site, &std::pair<Queue*, Allocation>::first);
  return reserve_scratch(
      (found != rooms_.end() ? *found : rooms_.emplace_back(site, Allocation())).second, site,
      bytes);
}

void MatrixStage::run_by_caller(std::span<const Item> batch, const Multiplier& multiplier) {
  const auto [rows, columns] = batch[0].shape;
  const int64_t count = std::ssize(batch), size = element_bytes(multiplier.format);
  Address stack = reserve_room(batch[0].site(), count * room_for_caller(rows, columns) * size);
  const auto in_stack = [&, rows = rows, columns = columns](const Item& item) {
    return row_major(stack + (&item - batch.data()) * rows * columns * size, multiplier.format,
                     item.shape, rows * columns);
  };
  plan_.clear();
  for (const Item& item : batch) {
    plan_.add(kernels().scale, item.view()).with(in_stack(item)).reading(item.factor, INFINITY);
  }
  run_plan();
  if (!rehearses_)
    stack = iterate(stack, {count, rows, columns}, batch[0].options->iterations(), multiplier);
  for (const Item& item : batch) plan_.add(kernels().copy, in_stack(item)).with(item.view());
  run_plan();
}

void MatrixStage::run_on_host(std::span<Item> items) {
  const auto cost = [](const Item& item) { return cost_of(item.shape[0], item.shape[1]); };
  std::ranges::sort(items, std::greater(), [&](const Item& item) {
    return std::pair(is_large(item.shape[0], item.shape[1]), cost(item));
  });
  plan_.clear();
  double total = 0;
  for (const Item& item : items) {
    plan_.add(kernels().scale, item.view()).with(item.view()).reading(item.factor, INFINITY);
    total += cost(item);
  }
  run_plan();

  // All threads work on each of the first matrices, and then each takes whole ones.
  const int64_t threads = thread_count(), packs = threads * Team::floats_each();
  size_t split = 0;
  int64_t for_split = 0, for_each = 0;
  for (const Item& item : items) {
    const auto [rows, columns] = item.shape;
    const bool splits = for_each == 0 && (is_large(rows, columns) || holds_up(cost(item), total));
    int64_t& floats = splits ? for_split : for_each;
    floats = std::max(floats, room_to_iterate(rows, columns));
    total -= splits ? cost(item) : 0;
    split += splits ? 1 : 0;
  }
  const int64_t spread = std::min<int64_t>(threads, std::ssize(items.subspan(split)));
  auto* const room = reinterpret_cast<float*>(
      reserve_room(nullptr, bytes_of<float>(packs + std::max(for_split, spread * for_each))).data);
  if (rehearses_) return;

  const auto run = [&](const Item& item, float* own, const Team& team) {
    const bool is_wide = item.format == Format::kF64;
    const MatrixView matrix{reinterpret_cast<float*>(item.address.data), item.shape[0],
                            item.shape[1], item.strides[0] * (is_wide ? 2 : 1)};
    if (is_wide) convert_rows<double, float>(matrix);
    iterate(matrix, item.options->iterations(), own, team);
    if (is_wide) convert_rows<float, double>(matrix);
  };
  // Only this thread can pause between slices of time.
  if (Pace::of_this_thread() != nullptr) split = items.size();
  for (const Item& item : items.first(split)) run(item, room + packs, {threads, room});
  share_out(spread, nullptr, std::ssize(items.subspan(split)), nullptr,
            [&](int64_t task, int64_t thread) {
              run(items[split + task], room + packs + thread * for_each,
                  {1, room + thread * Team::floats_each()});
            });
}

}  // namespace optim
