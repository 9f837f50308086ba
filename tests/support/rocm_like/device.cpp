// A `cuda` device in host memory for CPU torch, and the answers by which torch's C++ knows a ROCm build with MIOpen.
//
// `inside/start.py` loads this before torch._C, and calls the functions at the end of the file.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/RNN.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/miopen_rnn.h>
#include <ATen/ops/ones.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <thread>

namespace {

using at::Device;
using at::DeviceIndex;
using at::Storage;
using at::Tensor;
using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;

/* ---- The device. Every kernel has ended when its call returns, so streams and events have nothing to do. ---- */

DeviceIndex gpu_count = 1;
thread_local DeviceIndex selected_gpu = 0;

Device current_gpu() { return Device(at::kCUDA, selected_gpu); }

struct GpuAllocator final : c10::Allocator {
  at::DataPtr allocate(size_t bytes) override {
    void *data = c10::alloc_cpu(bytes);
    return at::DataPtr(data, data, c10::free_cpu, current_gpu());
  }
  void copy_data(void *target, const void *source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
} gpu_allocator;

struct GpuGuard final : c10::impl::DeviceGuardImplInterface {
  at::DeviceType type() const override { return at::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return gpu_count; }
  Device getDevice() const override { return current_gpu(); }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) selected_gpu = device.index();
  }
  Device exchangeDevice(Device device) const override {
    Device previous = current_gpu();
    uncheckedSetDevice(device);
    return previous;
  }

  at::Stream getStream(Device device) const override {
    return at::Stream(at::Stream::DEFAULT, device.has_index() ? device : current_gpu());
  }
  at::Stream getDefaultStream(Device device) const override { return getStream(device); }
  at::Stream getNewStream(Device device, int) const override { return getStream(device); }
  at::Stream exchangeStream(at::Stream stream) const override { return stream; }
  bool queryStream(const at::Stream &) const override { return true; }
  bool queryEvent(void *) const override { return true; }
  void record(void **, const at::Stream &, DeviceIndex, c10::EventFlag) const override {}
  void block(void *, const at::Stream &) const override {}
  void synchronizeStream(const at::Stream &) const override {}
  void synchronizeDevice(DeviceIndex) const override {}
};
C10_REGISTER_GUARD_IMPL(CUDA, GpuGuard);

/* ---- Running the CPU's kernel for a call on the GPU. No bytes are copied. ---- */

at::DataPtr shared_bytes(const Storage &owner, Device device) {
  auto release = [](void *kept) { delete static_cast<Storage *>(kept); };
  return at::DataPtr(const_cast<void *>(owner.data()), new Storage(owner), release, device);
}

DispatchKey backend_of(const Tensor &tensor, Device device) {
  return c10::computeDispatchKey(tensor.scalar_type(), tensor.layout(), device);
}

// The twins of one call's tensors: the same bytes, labelled as the CPU's. Arguments that alias each other still do.
class Twins {
 public:
  IValue on_cpu(const IValue &value) {
    if (value.isDevice() && value.toDevice().is_cuda()) {
      if (value.toDevice().has_index()) gpu_ = value.toDevice();
      return Device(at::kCPU);
    }
    if (value.isStorage()) return storage_on(at::kCPU, value.toStorage());
    return map_tensors(value, [&](const Tensor &tensor) { return tensor_on(at::kCPU, tensor); });
  }

  IValue on_gpu(const IValue &value) {
    return map_tensors(value, [&](const Tensor &tensor) { return tensor_on(gpu_, tensor); });
  }

  // Carry over what the kernel did to a tensor beyond its values: it may have resized it, or set another storage.
  void write_back(const IValue &argument) {
    map_tensors(argument, [&](const Tensor &tensor) {
      if (tensor.is_cuda()) describe_as(tensor, tensor_on(at::kCPU, tensor));
      return tensor;
    });
  }

 private:
  template <class T>
  struct Pair {
    T gpu, cpu;
  };
  Device gpu_ = current_gpu();
  std::vector<Pair<Storage>> storages_;
  std::vector<Pair<Tensor>> tensors_;

  static IValue map_tensors(const IValue &value, const std::function<Tensor(const Tensor &)> &change) {
    if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
    if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
    c10::impl::GenericList changed(value.toList().elementType());
    for (const IValue &element : value.toListRef()) changed.push_back(map_tensors(element, change));
    return changed;
  }

  Storage storage_on(Device device, const Storage &storage) {
    if (device.type() == storage.device_type()) return storage;
    for (auto &[gpu, cpu] : storages_) {
      if (gpu.is_alias_of(storage)) return cpu;
      if (!cpu.is_alias_of(storage)) continue;
      if (gpu.data() != cpu.data()) {  // The kernel has enlarged it.
        gpu.set_data_ptr_noswap(shared_bytes(cpu, gpu.device()));
        gpu.set_nbytes(cpu.nbytes());
      }
      return gpu;
    }
    c10::Allocator *allocator = device.is_cpu() ? c10::GetCPUAllocator() : &gpu_allocator;
    Storage twin(Storage::use_byte_size_t(), storage.nbytes(), shared_bytes(storage, device), allocator, true);
    storages_.push_back(device.is_cpu() ? Pair<Storage>{storage, twin} : Pair<Storage>{twin, storage});
    return twin;
  }

  Tensor tensor_on(Device device, const Tensor &tensor) {
    for (const auto &[gpu, cpu] : tensors_) {
      if (gpu.is_same(tensor) || cpu.is_same(tensor)) return device.is_cpu() ? cpu : gpu;
    }
    if (device.is_cpu() && !tensor.is_cuda()) {  // Such as the target of a copy from the GPU.
      tensors_.push_back({tensor, tensor});
      return tensor;
    }
    if (tensor.is_cuda()) gpu_ = tensor.device();
    Tensor twin = blank_like(tensor, device);
    describe_as(twin, tensor);
    tensors_.push_back(device.is_cpu() ? Pair<Tensor>{tensor, twin} : Pair<Tensor>{twin, tensor});
    return twin;
  }

  Tensor blank_like(const Tensor &model, Device device) {
    using at::detail::make_tensor;
    DispatchKeySet keys(backend_of(model, device));
    if (model.layout() == at::kSparse) return make_tensor<at::SparseTensorImpl>(keys, model.dtype());
    if (model.layout() != at::kStrided) {
      return make_tensor<at::SparseCsrTensorImpl>(keys, device, model.layout(), model.dtype());
    }
    Tensor blank = make_tensor<at::TensorImpl>(storage_on(device, model.storage()), keys, model.dtype());
    blank._set_conj(model.is_conj());
    blank._set_neg(model.is_neg());
    return blank;
  }

  // Give `twin` the shape and the bytes of `model`.
  void describe_as(const Tensor &twin, const Tensor &model) {
    auto part = [&](const Tensor &tensor) { return tensor_on(twin.device(), tensor); };
    at::TensorImpl *target = twin.unsafeGetTensorImpl();
    if (model.layout() == at::kSparse) {
      auto *from = static_cast<at::SparseTensorImpl *>(model.unsafeGetTensorImpl());
      auto *to = static_cast<at::SparseTensorImpl *>(target);
      to->raw_resize_(from->sparse_dim(), from->dense_dim(), model.sizes());
      to->set_indices_and_values_unsafe(part(from->indices()), part(from->values()));
      to->set_coalesced(from->coalesced());
    } else if (model.layout() != at::kStrided) {
      auto *from = static_cast<at::SparseCsrTensorImpl *>(model.unsafeGetTensorImpl());
      static_cast<at::SparseCsrTensorImpl *>(target)->set_member_tensors(
          part(from->compressed_indices()), part(from->plain_indices()), part(from->values()), model.sizes());
    } else {
      Storage storage = storage_on(twin.device(), model.storage());
      if (!storage.is_alias_of(twin.storage())) target->set_storage_keep_dtype(storage);
      bool is_laid_out = twin.sizes() == model.sizes() && twin.strides() == model.strides();
      if (!is_laid_out || twin.storage_offset() != model.storage_offset()) {
        target->set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
      }
    }
  }
};

template <DispatchKey cpu_backend>
void run_on_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  const auto &declared = op.schema().arguments();
  const size_t first = stack->size() - declared.size();
  Twins twins;
  std::vector<IValue> written;
  for (size_t i = 0; i < declared.size(); i++) {
    IValue &argument = (*stack)[first + i];
    if (declared[i].alias_info() && declared[i].alias_info()->isWrite()) written.push_back(argument);
    argument = twins.on_cpu(argument);
  }
  op.redispatchBoxed(DispatchKeySet(cpu_backend), stack);
  for (const IValue &argument : written) twins.write_back(argument);
  for (size_t i = first; i < stack->size(); i++) (*stack)[i] = twins.on_gpu((*stack)[i]);
}

template <DispatchKey gpu_backend, DispatchKey cpu_backend>
void lend_cpu_kernels() {
  // It is never destroyed, since kernels may run until the process ends.
  auto *library = new torch::Library(torch::Library::IMPL, "aten", gpu_backend, __FILE__, __LINE__);
  auto &dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findOp(name);
    if (name.getNamespace() != "aten" || op->hasKernelForDispatchKey(gpu_backend)) continue;
    bool is_dense_copy = cpu_backend == DispatchKey::CPU && name.name == "aten::copy_" && name.overload_name.empty();
    if (op->hasKernelForDispatchKey(cpu_backend) || is_dense_copy) {
      auto kernel = torch::CppFunction::makeFromBoxedFunction<run_on_cpu<cpu_backend>>();
      library->impl(c10::toString(name).c_str(), std::move(kernel));
    }
  }
}

/* ---- What a ROCm build adds to torch's choice of kernels. ---- */

enum RnnMode { RELU, TANH, LSTM, GRU };

struct RnnOptions {
  bool has_biases;
  int64_t layers;
  double dropout;
  bool train, bidirectional, batch_first;
};

std::tuple<Tensor, Tensor, Tensor> call_miopen_rnn(RnnMode mode, const Tensor &input, const Tensor &batch_sizes,
                                                   at::TensorList state, at::TensorList weights, RnnOptions options) {
  at::IntArrayRef sizes;
  if (batch_sizes.defined()) sizes = at::IntArrayRef(batch_sizes.const_data_ptr<int64_t>(), batch_sizes.numel());
  auto [output, hidden, cell, reserve, flat_weights] =
      at::miopen_rnn(input, weights, options.has_biases ? 4 : 2, state[0], mode == LSTM ? state[1] : Tensor(), mode,
                     state[0].size(2), options.layers, options.batch_first, options.dropout, options.train,
                     options.bidirectional, sizes, at::empty({0}, input.options()));
  return {output, hidden, cell};
}

template <RnnMode mode, class Stub, class PackedStub>
void send_to_miopen(Stub &padded, PackedStub &packed) {
  padded.set_cuda_dispatch_ptr([](Tensor &output, Tensor &hidden, const Tensor &input, const Tensor &state,
                                  at::TensorList weights, auto... options) {
    std::tie(output, hidden, std::ignore) = call_miopen_rnn(mode, input, {}, state, weights, {options...});
  });
  packed.set_cuda_dispatch_ptr([](Tensor &output, Tensor &hidden, const Tensor &input, const Tensor &sizes,
                                  const Tensor &state, at::TensorList weights, auto... options) {
    std::tie(output, hidden, std::ignore) = call_miopen_rnn(mode, input, sizes, state, weights, {options..., false});
  });
}

void send_recurrent_layers_to_miopen() {
  using namespace at::native;
  send_to_miopen<RELU>(rnn_relu_miopen_stub, rnn_relu_packed_miopen_stub);
  send_to_miopen<TANH>(rnn_tanh_miopen_stub, rnn_tanh_packed_miopen_stub);
  send_to_miopen<GRU>(gru_miopen_stub, gru_packed_miopen_stub);
  lstm_miopen_stub.set_cuda_dispatch_ptr([](Tensor &output, Tensor &hidden, Tensor &cell, const Tensor &input,
                                            at::TensorList state, at::TensorList weights, auto... options) {
    std::tie(output, hidden, cell) = call_miopen_rnn(LSTM, input, {}, state, weights, {options...});
  });
  lstm_packed_miopen_stub.set_cuda_dispatch_ptr([](Tensor &output, Tensor &hidden, Tensor &cell, const Tensor &input,
                                                   const Tensor &sizes, at::TensorList state, at::TensorList weights,
                                                   auto... options) {
    std::tie(output, hidden, cell) = call_miopen_rnn(LSTM, input, sizes, state, weights, {options..., false});
  });
}

bool has_fused_attention = true;

int64_t choose_attention(const Tensor &query, const Tensor &key, const Tensor &value, const std::optional<Tensor> &mask,
                         double dropout, bool is_causal, std::optional<double>, bool) {
  const at::Context &switches = at::globalContext();
  bool can_fuse = has_fused_attention && query.dim() == 4 && query.scalar_type() != at::kDouble && dropout == 0 &&
                  query.size(-1) == value.size(-1) && query.size(0) == key.size(0) && !(mask && mask->requires_grad());
  bool suits_flash = !mask && query.scalar_type() != at::kFloat && (!is_causal || query.size(2) == key.size(2));
  at::SDPBackend backend = at::SDPBackend::math;
  if (can_fuse && suits_flash && switches.userEnabledFlashSDP()) {
    backend = at::SDPBackend::flash_attention;
  } else if (can_fuse && query.size(1) == key.size(1) && switches.userEnabledMemEfficientSDP()) {
    backend = at::SDPBackend::efficient_attention;
  } else {
    TORCH_CHECK(switches.userEnabledMathSDP(), "No available kernel. Aborting execution.");
  }
  return static_cast<int64_t>(backend);
}

}  // namespace

namespace at {

struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  std::string showConfig() const override { return "  - A ROCm-like device for tests, whose kernels run on the CPU\n"; }

  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasROCM() const override { return true; }
  bool compiledWithMIOpen() const override { return true; }
  long versionMIOpen() const override { return 3'05'01; }
  double batchnormMinEpsilonCuDNN() const override { return 1e-5; }

  int getNumGPUs() const override { return gpu_count; }
  DeviceIndex deviceCount() const override { return gpu_count; }
  DeviceIndex current_device() const override { return selected_gpu; }
  DeviceIndex getCurrentDevice() const override { return selected_gpu; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }

  Allocator *getCUDADeviceAllocator() const override { return &gpu_allocator; }
  Allocator *getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  const Generator &getDefaultGenerator(DeviceIndex) const override { return detail::getDefaultCPUGenerator(); }
  Generator getNewGenerator(DeviceIndex) const override { return detail::createCPUGenerator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at

extern "C" {

// Give the GPU the CPU's kernel for every operator for which it has none of its own yet.
void complete_kernels() {
  c10::SetAllocator(at::kCUDA, &gpu_allocator);
  static auto& attention = *new torch::Library(MAKE_TORCH_LIBRARY_IMPL(aten, CUDA));
  attention.impl("_fused_sdp_choice", choose_attention);
  lend_cpu_kernels<DispatchKey::CUDA, DispatchKey::CPU>();
  lend_cpu_kernels<DispatchKey::SparseCUDA, DispatchKey::SparseCPU>();
  lend_cpu_kernels<DispatchKey::SparseCsrCUDA, DispatchKey::SparseCsrCPU>();
  send_recurrent_layers_to_miopen();
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
}

void describe_gpus(int count, bool with_fused_attention) {
  gpu_count = count;
  has_fused_attention = with_fused_attention;
}

int get_device() { return selected_gpu; }

void set_device(int index) { selected_gpu = index; }

// Wait until autograd's thread of each GPU has let go of all Python objects. Call this without the GIL.
//
// Such a thread lets go of them just after `backward()` has returned, and needs the GIL for it. If Python is shutting
// down by then, the process aborts. The thread works in order, so it is done once it has run a pass that has none.
void drain_autograd() {
  std::thread([] {
    try {
      for (DeviceIndex index = 0; index < gpu_count; index++) {
        at::ones({}, Device(at::kCUDA, index)).requires_grad_().neg().backward();
      }
    } catch (const c10::Error &) {  // A forked process has no such threads, and autograd refuses to run in it.
    }
  }).join();
}
}
