// What rrjax/sampling/native.py loads. XLA's C interface is used directly, and only its oldest parts, so that
// one build serves every supported JAX.

#include "bent_posterior.h"
#include "diagnostics.h"
#include "split_hmc.h"
#include "standard_posterior.h"
#include "wide_posterior.h"

namespace {

constexpr int kInterfaceMinorVersion = 3;  // that of JAX 0.10

XLA_FFI_Error* handle(XLA_FFI_CallFrame* call, void (*job)(Arrays, Arrays)) {
  if (call->extension_start && call->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata& about = *reinterpret_cast<XLA_FFI_Metadata_Extension*>(call->extension_start)->metadata;
    about.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, kInterfaceMinorVersion};
    about.traits = 0;
    about.state_type_id = {0};
    return nullptr;
  }
  try {
    job(Arrays(call->args.args, call->args.size), Arrays(call->rets.rets, call->rets.size));
    return nullptr;
  } catch (const std::exception& error) {
    XLA_FFI_Error_Create_Args report{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, error.what(),
                                     XLA_FFI_Error_Code_INTERNAL};
    return call->api->XLA_FFI_Error_Create(&report);
  }
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT XLA_FFI_Error* rrjax_ridge(XLA_FFI_CallFrame* call) { return handle(call, run_round<StandardPosterior<Ridge>>); }
EXPORT XLA_FFI_Error* rrjax_lasso(XLA_FFI_CallFrame* call) { return handle(call, run_round<StandardPosterior<Lasso>>); }
EXPORT XLA_FFI_Error* rrjax_wide_lasso(XLA_FFI_CallFrame* call) { return handle(call, run_round<WideLassoPosterior>); }
EXPORT XLA_FFI_Error* rrjax_partial_factor(XLA_FFI_CallFrame* call) { return handle(call, run_round<BentPosterior>); }
EXPORT XLA_FFI_Error* rrjax_diagnose(XLA_FFI_CallFrame* call) { return handle(call, diagnose); }
EXPORT XLA_FFI_Error* rrjax_summarise(XLA_FFI_CallFrame* call) { return handle(call, summarise); }

EXPORT int64_t rrjax_transitions(int planned) { return transitions[planned != 0]; }

// The widest build that this processor can run, in lanes of one register. Ask the baseline build, which runs anywhere.
EXPORT int rrjax_widest() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) return 16;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
  return 4;
}
