// IEEE arithmetic while in scope. Another library may have set this thread to flush subnormals.
#pragma once
#include <fenv.h>

namespace pycutlass::machine {

class PlainFloats {
 public:
  PlainFloats() {
    fegetenv(&earlier_);
    fesetenv(FE_DFL_ENV);
  }
  ~PlainFloats() { fesetenv(&earlier_); }

 private:
  fenv_t earlier_;
};

}  // namespace pycutlass::machine
