#include "runtime/device/queue.h"

#include <algorithm>

#include "runtime/device/gpu_kernels.h"
#include "runtime/error.h"

namespace optim {
namespace {

// With room to spare, since growing waits for the device.
int64_t roomy(int64_t bytes) {
  constexpr int64_t kGranule = int64_t{32} << 10;
  return (2 * bytes / kGranule + 1) * kGranule;
}

// A whole buffer, as a kernel's argument.
void* argument_for(const Allocation& memory) {
  const Address& address = memory.address();
  return address.place.buffer != nullptr ? address.place.buffer : address.data;
}

}  // namespace

Address Queue::DriverPool::allocate(int64_t bytes) try {
  if (pinned_) return {queue_.device_.allocate_pinned(bytes)};
  Address address = queue_.device_.allocate(std::max<int64_t>(bytes, 1));
  address.place.space = &queue_;
  return address;
} catch (const Error& error) {
  fail(error.fault(), "cannot allocate ", bytes, pinned_ ? " pinned bytes for " : " bytes on ",
       queue_.device_.name(), ": ", error.what());
}

void Queue::DriverPool::release(const Address& address, int64_t) noexcept {
  queue_.wait_for_own_work();
  pinned_ ? queue_.device_.release_pinned(address.data) : queue_.device_.release(address);
}

Queue::Queue(Spaces& owner, Device& device) : Space(owner), device_(device) {
  require_gpu_kernels(device.api());
}

Queue::~Queue() {
  for (std::optional<Relay>& relay : relays_) relay.reset();
  table_ = {};
  results_ = {};
  host_tables_ = {};
  host_results_ = {};
  wait_for_own_work();
  const auto destroy = [&](Event event) {
    if (event != nullptr) device_.destroy_event(event);
  };
  std::ranges::for_each(tables_sent_, destroy);
  destroy(results_ready_);
  destroy(last_);
  for (Stream stream : own_streams_) {
    if (stream != nullptr) device_.destroy_stream(stream);
  }
  if (callers_) device_.let_go(*callers_);
}

void Queue::wait_for_own_work() noexcept try {
  if (last_ != nullptr) device_.wait(last_);
} catch (...) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing any more.
}

Pool& Queue::new_bundle(int64_t bytes) {
  bundles_.remove_if([](const Bundle& bundle) { return bundle.empty(); });
  return bundles_.emplace_back(whole_buffers_, bytes);
}

// The lender would reuse memory on the stream that it was taken on, which need not be ours any
// more.
void Queue::borrow_from(Lender& lender, int64_t index) {
  lent_.emplace(lender, index, whole_buffers_, [this] { wait_for_own_work(); });
  lent_frames_.emplace(lender, index, whole_buffers_, [] {});
}

void Queue::settle_loans() {
  if (lent_) lent_->settle();
  if (lent_frames_) lent_frames_->settle();
}

void Queue::follow(int64_t index, Stream stream) {
  if (named_ && stream != callers_) {
    refuse("its stream is not that of this call's other tensors on ", device_.name());
  }
  if (stream != callers_) {
    device_.hold(stream);
    if (callers_) device_.let_go(*callers_);
    callers_ = stream;
  }
  index_ = index;
  named_ = true;
}

void Queue::check_stream_is_shared() const {
  if (named_ && device_.is_per_thread(*callers_)) {
    fail(Fault::kUnsupported, "a step that goes on after its call cannot use the per-thread ",
         "default stream of ", device_.name(), ": name another stream");
  }
}

Stream Queue::own_stream(Lane lane) {
  Stream& stream = own_streams_[static_cast<size_t>(lane)];
  if (stream == nullptr) stream = device_.create_stream();
  return stream;
}

void Queue::open_lanes() {
  own_stream(Lane::kArriving);
  own_stream(Lane::kLeaving);
}

Relay& Queue::relay_of(Lane lane) {
  std::optional<Relay>& relay = relays_[static_cast<size_t>(lane)];
  return relay ? *relay : relay.emplace(device_, whole_pinned_);
}

void Queue::open_relays() {
  relay_of(Lane::kArriving);
  relay_of(Lane::kLeaving);
}

Stream Queue::stream() {
  Stream chosen = named_ ? *callers_ : own_stream(Lane::kCall);
  if (!joined_) {
    if (!named_) device_.drain(*callers_);
    if (last_ != nullptr) device_.queue_wait(chosen, last_);
    joined_ = true;
  }
  return chosen;
}

void Queue::submit() {
  device_.mark(stream(), last_);
  if (!named_) finish();
}

void Queue::finish() { device_.finish(stream()); }

template <typename Body>
void Queue::complete_on(Lane lane, const Body& body) {
  Stream chosen = lane == Lane::kCall ? stream() : own_stream(lane);
  body(chosen);
  device_.finish(chosen);
}

void Queue::read(const Address& from, std::span<std::byte> to, Lane lane) {
  complete_on(lane, [&](Stream chosen) { device_.download(chosen, from, to); });
}

void Queue::write(std::span<const std::byte> from, const Address& to, Lane lane) {
  complete_on(lane, [&](Stream chosen) { device_.upload(chosen, from, to); });
}

void Queue::relay(const Address& from, const Address& to, int64_t bytes, Lane lane) {
  relay_of(lane).carry(lane == Lane::kCall ? stream() : own_stream(lane), from, to, bytes);
}

void Queue::copy(const Address& from, const Address& to, int64_t bytes) {
  device_.copy(stream(), from, to, bytes);
  submit();
}

void Queue::zero(const Address& at, int64_t bytes) {
  if (bytes == 0) return;
  device_.zero(stream(), at, bytes);
  submit();
}

void Queue::reserve(int64_t table_bytes, int64_t result_bytes, int64_t read_back_bytes) {
  if (table_bytes > table_.bytes()) {
    Allocation table(whole_buffers_, roomy(table_bytes));
    host_tables_ = {whole_pinned_, table.bytes() * static_cast<int64_t>(kTables)};
    table_ = std::move(table);
  }
  if (result_bytes > results_.bytes()) results_ = {whole_buffers_, roomy(result_bytes)};
  if (read_back_bytes > host_results_.bytes()) {
    host_results_ = {whole_pinned_, roomy(read_back_bytes)};
  }
}

std::byte* Queue::next_table() {
  table_index_ = (table_index_ + 1) % kTables;
  if (Event sent = tables_sent_[table_index_]) device_.wait(sent);
  return host_tables_.address().data + table_index_ * table_.bytes();
}

void Queue::send_table(int64_t bytes) {
  const std::byte* table = host_tables_.address().data + table_index_ * table_.bytes();
  device_.upload(stream(), {table, static_cast<size_t>(bytes)}, table_.address());
  device_.mark(stream(), tables_sent_[table_index_]);
}

void Queue::launch(const abi::GpuKernel& kernel, int64_t groups, std::span<void* const> components,
                   int64_t first_record, int64_t record_count) {
  KernelArguments arguments{{argument_for(table_), argument_for(results_)},
                            static_cast<int32_t>(first_record),
                            static_cast<int32_t>(record_count)};
  std::ranges::copy(components, arguments.buffers.begin() + 2);
  device_.launch(stream(), kernel, groups, arguments);
}

void Queue::read_back(int64_t result_offset, int64_t bytes) {
  if (bytes > 0) {
    device_.download(stream(), results_.address() + result_offset,
                     {host_results_.address().data, static_cast<size_t>(bytes)});
  }
  device_.mark(stream(), results_ready_);
  awaits_results_ = true;
}

const std::byte* Queue::results() {
  if (std::exchange(awaits_results_, false)) device_.wait(results_ready_);
  return host_results_.address().data;
}

}  // namespace optim
