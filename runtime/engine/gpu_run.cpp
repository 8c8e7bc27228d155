#include "runtime/engine/gpu_run.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "runtime/device/gpu_kernels.h"
#include "runtime/engine/gpu_fusion.h"
#include "runtime/engine/norms.h"
#include "runtime/error.h"

namespace optim {
namespace {

static_assert(Job::kChunk % abi::kGpuChunk == 0);

template <typename Record>
constexpr int64_t bytes_of(int64_t count) {
  return count * static_cast<int64_t>(sizeof(Record));
}

int64_t gpu_chunks(int64_t elements) { return divide_up(elements, abi::kGpuChunk); }

abi::Number to_number(double value, bool wide) {
  return wide ? std::bit_cast<uint64_t>(value) : std::bit_cast<uint32_t>(static_cast<float>(value));
}

double from_number(abi::Number number, bool wide) {
  return wide ? std::bit_cast<double>(number) : std::bit_cast<float>(static_cast<uint32_t>(number));
}

void check_access(const Job& job) {
  for (int i = 0; const Operand& operand : job.operands()) {
    const bool writes = (job.operation().writes >> i++ & 1) != 0;
    for (const Operand::Component& component : operand.used_components()) {
      const auto [space, buffer] = component.address.place;
      if (space == job.site() && buffer != nullptr)
        job.site()->device().check_access(buffer, writes);
    }
  }
}

}  // namespace

// The records for one round of launches.
class GpuRun::Table {
 public:
  // The first `kept` bytes are for put().
  explicit Table(Queue& queue, int64_t kept = 0)
      : queue_(queue), bytes_(queue.next_table()), size_(kept) {}

  template <typename Record>
  void put(int64_t offset, const Record& record) {
    std::memcpy(bytes_ + offset, &record, sizeof(record));
  }
  template <typename Record>
  void append(const Record& record) {
    put(size_, record);
    size_ += sizeof(record);
  }
  [[nodiscard]] int32_t size() const { return static_cast<int32_t>(size_); }
  void send() { queue_.send_table(size_); }

 private:
  Queue& queue_;
  std::byte* bytes_;
  int64_t size_;
};

int32_t GpuRun::verdict_at(int64_t group) { return bytes_of<abi::Verdict>(group); }
int32_t GpuRun::group_norm_at(int64_t group) const {
  return verdict_at(groups_) + bytes_of<abi::Norm>(group);
}
int32_t GpuRun::job_norm_at(int64_t index) const { return group_norm_at(groups_ + index); }
int32_t GpuRun::chunk_norm_at(int64_t chunk) const {
  return job_norm_at(std::ssize(admitted_) + chunk);
}

const abi::GpuKernel* GpuRun::find(const char* operation, abi::GpuForm form,
                                   const abi::Recipe& recipe) {
  for (const Known& known : known_) {
    if (known.operation == operation && known.form == form && known.recipe == recipe) {
      return known.kernel;
    }
  }
  Device& device = queue_->device();
  const abi::GpuKernel* kernel = find_gpu_kernel(device.api(), operation, form, recipe);
  if (kernel != nullptr) device.load(*kernel);
  return known_.emplace_back(Known{operation, form, recipe, kernel}).kernel;
}

const abi::GpuKernel& GpuRun::general_kernel(const char* operation, bool wide) {
  const Device& device = queue_->device();
  if (wide && !device.has_f64()) fail(Fault::kUnsupported, device.name(), " has no f64");
  const abi::GpuKernel* kernel =
      find(operation, wide ? abi::GpuForm::kWide : abi::GpuForm::kGeneral);
  if (kernel == nullptr) {
    fail(Fault::kUnsupported, "this rule was compiled with no kernels for ", device.name());
  }
  return *kernel;
}

// A fused kernel takes what it can, and the general one the rest.
void GpuRun::cut(const Job& job) {
  Stretch stretch{nullptr, {}, &job, job.begin(), job.end()};
  for (size_t i = 0; const Operand& operand : job.operands()) {
    for (const Operand::Component& component : operand.components)
      stretch.buffers[i++] = component.address.place.buffer;
  }
  // A chunk's norm comes from one kernel.
  const int64_t unit = groups_ > 0 && job.end() % abi::kBlock != 0 ? abi::kGpuChunk : abi::kBlock;
  const int64_t whole = job.end() / unit * unit;
  if (const auto fusion = whole > job.begin() ? fusion_of(job) : std::nullopt) {
    stretch.kernel = find(job.operation().name, abi::GpuForm::kFused, fusion->recipe);
  }
  if (stretch.kernel != nullptr) {
    stretches_.emplace_back(stretch).end = whole;
    stretch.begin = whole;
  }
  if (stretch.begin < stretch.end) {
    stretch.kernel = &general_kernel(job.operation().name, job.is_wide());
    stretches_.push_back(stretch);
  }
}

void GpuRun::begin(size_t groups) {
  groups_ = static_cast<int64_t>(groups);
  chunks_ = dims_ = 0;
  admitted_.clear();
  stretches_.clear();
}

void GpuRun::admit(Job& job) {
  check_access(job);
  admitted_.push_back(&job);
  cut(job);
  job.first_norm = chunks_;
  chunks_ += gpu_chunks(job.elements());
  if (!job.is_contiguous()) dims_ += abi::kGpuComponents * std::ssize(job.shape());
}

void GpuRun::sort_norms_by_group() {
  group_ends_.assign(groups_, 0);
  for (const Job* job : admitted_) ++group_ends_[job->group()];
  std::exclusive_scan(group_ends_.begin(), group_ends_.end(), group_ends_.begin(), int64_t{0});
  for (Job* job : admitted_) job->norm_index = group_ends_[job->group()]++;
}

void GpuRun::reserve() {
  const int64_t jobs = std::ssize(admitted_);
  const int64_t table = bytes_of<abi::Piece>(2 * jobs) + bytes_of<abi::Dim>(dims_) +
                        bytes_of<abi::Fold>(groups_) + bytes_of<abi::Clipping>(groups_);
  const int64_t norms = groups_ > 0 ? groups_ + jobs + chunks_ : 0;
  const int64_t results = bytes_of<abi::Verdict>(groups_ + 1) + bytes_of<abi::Norm>(norms);
  if (std::max({table, results, chunks_ + jobs}) > INT32_MAX) {
    refuse("there are too many tensors or elements for one call on ", queue_->device().name());
  }
  stretches_.reserve(2 * jobs);
  if (groups_ > 0) sort_norms_by_group();
  if (groups_ > 0 && folds()) {
    general_kernel("fold", true);
    general_kernel("decide", true);
  }
  queue_->reserve(table, results, groups_ > 0 ? bytes_of<abi::Norm>(folds() ? jobs : chunks_) : 0);
}

abi::Piece GpuRun::piece_for(const Stretch& stretch, Table& table) const {
  const Job& job = *stretch.job;
  abi::Piece piece{};
  piece.norms = groups_ > 0 ? chunk_norm_at(job.first_norm + stretch.begin / abi::kGpuChunk) : -1;
  piece.verdict = job.is_gated() ? verdict_at(static_cast<int64_t>(job.group())) : -1;
  if (stretch.kernel->recipe.gathered != 0) piece.gather = fusion_of(job)->gather;
  piece.begin = stretch.begin;
  piece.end = stretch.end;
  piece.random_key = job.random_key();
  std::ranges::transform(job.scalars(), piece.scalars.begin(),
                         [&](double scalar) { return to_number(scalar, job.is_wide()); });
  for (size_t i = 0; const Operand& operand : job.operands()) {
    piece.formats[i / 2] = operand.format;
    for (const auto& [address, strides] : operand.components) {
      abi::Piece::Component& component = piece.components[i++];
      component = {static_cast<intptr_t>(address.offset()), table.size(), 0};
      for (size_t dim = job.shape().size(); strides != nullptr && dim-- > 0;) {
        if (job.shape()[dim] == 1) continue;
        table.append(abi::Dim{job.shape()[dim], strides[dim]});
        ++component.rank;
      }
    }
  }
  return piece;
}

void GpuRun::run(std::span<const Job> jobs) {
  stretches_.clear();
  for (const Job& job : jobs) {
    if (job.runs_as_it_lies_on(queue_)) cut(job);
  }
  if (stretches_.empty()) return;
  std::ranges::sort(stretches_, {}, [](const Stretch& stretch) {
    return std::tie(stretch.kernel, stretch.buffers, stretch.job);
  });
  // Calls visit(first stretch, how many) for each launch.
  const auto for_each_launch = [&](const auto& visit) {
    for (auto first = stretches_.begin(); first != stretches_.end();) {
      const auto last = std::find_if(first, stretches_.end(), [&](const Stretch& stretch) {
        return stretch.kernel != first->kernel || stretch.buffers != first->buffers;
      });
      visit(bytes_of<abi::Piece>(first - stretches_.begin()), std::span(first, last));
      first = last;
    }
  };

  Table table(*queue_, bytes_of<abi::Piece>(std::ssize(stretches_)));
  for_each_launch([&](int64_t offset, std::span<const Stretch> served) {
    for (int64_t group = 0; const Stretch& stretch : served) {
      abi::Piece piece = piece_for(stretch, table);
      piece.first_group = static_cast<int32_t>(group);
      table.put(offset + bytes_of<abi::Piece>(&stretch - served.data()), piece);
      group += gpu_chunks(stretch.end - stretch.begin);
    }
  });
  table.send();
  for_each_launch([&](int64_t offset, std::span<const Stretch> served) {
    int64_t groups = 0;
    for (const Stretch& stretch : served) groups += gpu_chunks(stretch.end - stretch.begin);
    queue_->launch(*served[0].kernel, groups, served[0].buffers, offset, std::ssize(served));
  });
  queue_->submit();
}

// A device without f64 cannot join norms, and sends each chunk's.
void GpuRun::send_norms() {
  const int64_t jobs = std::ssize(admitted_);
  if (folds()) {
    Table table(*queue_);
    for (const Job* job : admitted_) {
      table.append(abi::Fold{chunk_norm_at(job->first_norm),
                             static_cast<int32_t>(gpu_chunks(job->elements())), job->is_wide(),
                             job_norm_at(job->norm_index)});
    }
    table.send();
    queue_->launch(general_kernel("fold", true), jobs, {}, 0, jobs);
    queue_->read_back(job_norm_at(0), bytes_of<abi::Norm>(jobs));
  } else {
    queue_->read_back(chunk_norm_at(0), bytes_of<abi::Norm>(chunks_));
  }
  queue_->submit();
}

void GpuRun::decide(std::span<const abi::Clipping> groups) {
  Table table(*queue_);
  for (int64_t group = 0, first = 0; group < groups_; first = group_ends_[group++]) {
    table.append(abi::Fold{job_norm_at(first), static_cast<int32_t>(group_ends_[group] - first), 1,
                           group_norm_at(group)});
  }
  const int32_t clippings = table.size();
  for (int64_t group = 0; abi::Clipping clipping : groups) {
    clipping.norm = group_norm_at(group);
    clipping.verdict = verdict_at(group++);
    table.append(clipping);
  }
  table.send();
  queue_->launch(general_kernel("fold", true), groups_, {}, 0, groups_);
  queue_->launch(general_kernel("decide", true), 1, {}, clippings, groups_);
  queue_->submit();
}

double GpuRun::norm(const Job& job) const {
  const auto norm_at = [results = queue_->results()](int64_t index, bool wide) {
    abi::Norm norm;
    std::memcpy(&norm, results + bytes_of<abi::Norm>(index), sizeof(norm));
    return from_number(norm.root, wide) / from_number(norm.factor, wide);
  };
  if (folds()) return norm_at(job.norm_index, true);
  double norm = 0;
  for (int64_t chunk = 0; chunk < gpu_chunks(job.elements()); ++chunk) {
    norm = join_norms(norm, norm_at(job.first_norm + chunk, false));
  }
  return norm;
}

}  // namespace optim
