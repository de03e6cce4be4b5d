// Complex numbers, as they lie in memory and as they are summed.
#pragma once
#include "isa/thread.cuh"

namespace pycutlass {

template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  using Sum = Complex;
  Real real, imaginary;

  DEVICE Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  // A real factor must not turn an infinity's other half into NaN.
  DEVICE Complex operator*(Complex factor) const {
    if (factor.imaginary == 0) return {real * factor.real, imaginary * factor.real};
    return {real * factor.real - imaginary * factor.imaginary,
            real * factor.imaginary + imaginary * factor.real};
  }
  DEVICE Complex conjugated_if(bool wanted) const {
    return {real, wanted ? -imaginary : imaginary};
  }
  // Times i, or times -i.
  DEVICE Complex turned(bool backwards) const {
    return backwards ? Complex{imaginary, -real} : Complex{-imaginary, real};
  }
};
using complex64 = Complex<float>;
using complex128 = Complex<double>;

// An element of a conjugated view.
template <class Stored>
struct Conjugate {
  using Sum = Stored;
  Stored stored;

  DEVICE operator Stored() const { return stored.conjugated_if(true); }
};

template <class T>
inline constexpr bool is_complex = requires { typename T::Sum; };

// One of a product's four terms. Half 0 is the real one.
template <class Real>
DEVICE Complex<Real> multiply_add_halves(Complex<Real> a, int a_half, Complex<Real> b, int b_half,
                                         Complex<Real> c) {
  const Real x = a_half ? a.imaginary : a.real, y = b_half ? b.imaginary : b.real;
  if (a_half != b_half) return {c.real, fma(x, y, c.imaginary)};
  return {fma(a_half ? -x : x, y, c.real), c.imaginary};
}

template <class Real>
DEVICE Complex<Real> multiply_add(Complex<Real> a, Complex<Real> b, Complex<Real> c) {
#pragma unroll
  for (int term = 0; term < 4; ++term) c = multiply_add_halves(a, term / 2, b, term % 2, c);
  return c;
}

}  // namespace pycutlass
