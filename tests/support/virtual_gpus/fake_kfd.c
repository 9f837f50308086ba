/* A stand-in for the amdgpu kernel driver, for one process. Load it with LD_PRELOAD.
 *
 * The real ROCr and HIP runtimes then list the GPUs of the folder that FAKE_KFD names, and apply their own rules
 * for visibility variables and overrides. No queue can be created, so no kernel runs.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kfd_ioctl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TOPOLOGY "/sys/devices/virtual/kfd/kfd/topology"
#define MOST_DESCRIPTORS 4096
#define MOST_NODES 64
#define PAGE 4096
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* ---- Files: the driver's paths lead into the folder. ---- */

static bool device_descriptors[MOST_DESCRIPTORS];

static bool is_device(int descriptor) {
  return descriptor >= 0 && descriptor < MOST_DESCRIPTORS && device_descriptors[descriptor];
}

static void set_is_device(int descriptor, bool value) {
  if (descriptor >= 0 && descriptor < MOST_DESCRIPTORS) device_descriptors[descriptor] = value;
}

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_device_path(const char *path) {
  return strcmp(path, "/dev/kfd") == 0 || starts_with(path, "/dev/dri/");
}

/* Return the path to open in place of `path`. `buffer` must hold PATH_MAX bytes. */
static const char *redirect(const char *path, char *buffer) {
  const char *root = getenv("FAKE_KFD");
  if (root == NULL) return path;
  if (starts_with(path, TOPOLOGY)) {
    snprintf(buffer, PATH_MAX, "%s/sys/class/kfd/kfd/topology%s", root, path + strlen(TOPOLOGY));
    return buffer;
  }
  if (is_device_path(path) || starts_with(path, "/sys/module/amdgpu")) {
    snprintf(buffer, PATH_MAX, "%s%s", root, path);
    return buffer;
  }
  return path;
}

FILE *fopen(const char *path, const char *mode) {
  char buffer[PATH_MAX];
  return REAL(fopen)(redirect(path, buffer), mode);
}

DIR *opendir(const char *path) {
  char buffer[PATH_MAX];
  return REAL(opendir)(redirect(path, buffer));
}

int open(const char *path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  int mode = va_arg(arguments, int);
  va_end(arguments);

  char buffer[PATH_MAX];
  int descriptor = syscall(SYS_openat, AT_FDCWD, redirect(path, buffer), flags, mode);
  set_is_device(descriptor, is_device_path(path));
  return descriptor;
}

int close(int descriptor) {
  set_is_device(descriptor, false);
  return syscall(SYS_close, descriptor);
}

/* A device's memory is ordinary memory. */
void *mmap(void *address, size_t length, int protection, int flags, int descriptor, off_t offset) {
  if (is_device(descriptor)) {
    flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    descriptor = -1;
    offset = 0;
  }
  return (void *)syscall(SYS_mmap, address, length, protection, flags, descriptor, offset);
}

FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));
int open64(const char *path, int flags, ...) __attribute__((alias("open")));
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

/* ---- KFD's requests: just enough for the runtimes to start. ---- */

static uint64_t new_handle(void) {
  static uint64_t last;
  return __sync_add_and_fetch(&last, 1);
}

/* Return a node's GPU id, which is 0 for a CPU and for a node that is not there. */
static unsigned read_gpu_id(int node) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, TOPOLOGY "/nodes/%d/gpu_id", node);
  FILE *file = fopen(path, "r");
  if (file == NULL) return 0;
  unsigned id;
  if (fscanf(file, "%u", &id) != 1) id = 0;
  fclose(file);
  return id;
}

static void list_apertures(struct kfd_ioctl_get_process_apertures_new_args *request) {
  struct kfd_process_device_apertures *apertures = (void *)request->kfd_process_device_apertures_ptr;
  unsigned count = 0;
  for (int node = 0; node < MOST_NODES; node++) {
    unsigned id = read_gpu_id(node);
    if (id == 0) continue;
    if (apertures != NULL) {
      apertures[count] = (struct kfd_process_device_apertures){
          .lds_base = 1ULL << 48,
          .lds_limit = (1ULL << 48) + UINT32_MAX,
          .scratch_base = 2ULL << 48,
          .scratch_limit = (2ULL << 48) + UINT32_MAX,
          .gpuvm_base = 0x10000,
          .gpuvm_limit = (1ULL << 47) - 1,
          .gpu_id = id,
      };
    }
    count++;
  }
  request->num_of_nodes = count;
}

static int answer(unsigned number, void *data) {
  switch (number) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION): {
      struct kfd_ioctl_get_version_args *request = data;
      request->major_version = 1;
      request->minor_version = 14;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE):
      errno = ENOSYS;
      return -1;
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS): {
      struct kfd_ioctl_get_clock_counters_args *request = data;
      request->system_clock_freq = 1000000000;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): {
      struct kfd_ioctl_create_event_args *request = data;
      request->event_id = new_handle() % PAGE;
      request->event_slot_index = request->event_id;
      request->event_page_offset = PAGE;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS): {
      struct kfd_ioctl_wait_events_args *request = data;
      usleep(2000);
      request->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
      list_apertures(data);
      return 0;
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU): {
      struct kfd_ioctl_alloc_memory_of_gpu_args *request = data;
      request->handle = new_handle();
      if (!(request->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)) request->mmap_offset = PAGE;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): {
      struct kfd_ioctl_map_memory_to_gpu_args *request = data;
      request->n_success = request->n_devices;
      return 0;
    }
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE): {
      struct kfd_ioctl_set_xnack_mode_args *request = data;
      if (request->xnack_enabled < 0) request->xnack_enabled = 0; /* A negative value asks for the mode. */
      return 0;
    }
    case 0x23: /* AMDKFD_IOC_AVAILABLE_MEMORY, which older kernel headers lack. */
      *(uint64_t *)data = 16ULL << 30;
      return 0;
    default:
      return 0;
  }
}

int ioctl(int descriptor, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void *data = va_arg(arguments, void *);
  va_end(arguments);

  if (is_device(descriptor)) return answer(_IOC_NR(request), data);
  return syscall(SYS_ioctl, descriptor, request, data);
}

/* ---- libdrm: a device's handle is a descriptor of its render node. ---- */

int drmOpenRender(int minor) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/dev/dri/renderD%d", minor);
  return open(path, O_RDWR, 0);
}

int drmClose(int descriptor) { return close(descriptor); }

int drmCommandWriteRead(void) { return -EINVAL; }

int amdgpu_device_initialize(int descriptor, uint32_t *major, uint32_t *minor, void **handle) {
  int copy = dup(descriptor);
  set_is_device(copy, true);
  *major = 3;
  *minor = 60;
  *handle = (void *)(intptr_t)copy;
  return 0;
}

int amdgpu_device_deinitialize(void) { return 0; }

int amdgpu_device_get_fd(void *handle) { return (intptr_t)handle; }

const char *amdgpu_get_marketing_name(void) { return "Virtual GPU"; }

/* Fill in libdrm's `struct amdgpu_gpu_info`, of which the runtime needs only a clock frequency. */
int amdgpu_query_gpu_info(void *handle, char *info) {
  enum { INFO_SIZE = 416, COUNTER_FREQUENCY_OFFSET = 68 };
  memset(info, 0, INFO_SIZE);
  *(uint32_t *)(info + COUNTER_FREQUENCY_OFFSET) = 100000;
  return 0;
}
