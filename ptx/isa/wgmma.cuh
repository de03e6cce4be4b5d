// A warpgroup's asynchronous 64 x n product over 32 bytes of K. B is in shared memory.
#pragma once
#include "isa/memory.cuh"
#include "isa/ptx_name.cuh"

namespace pycutlass::isa {

// Orders this warp's own use of the accumulators before the next wgmma.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the newest `pending` groups.
template <int pending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// Stops the compiler from moving a use of the accumulators across a fence or a wait.
template <int count>
DEVICE void pin_registers(uint32 (&registers)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

// An asm statement's operands are fixed, but this instruction takes n / 2 accumulators. So the
// statement lists all 128, and a comment opened after the last real one hides the rest.
template <int n, int width>
using Cut = Choose<n == width, Text<'/', '*'>, Text<' '>>;

template <class A>
struct WgmmaSum {
  static constexpr char text[] = {is_integer<A> ? 's' : 'f', '3', '2', 0};
};

// The trailing operands: floats take two signs, and 16-bit floats two transposes as well.
template <class A, bool a_transposed, bool b_transposed>
using SharedOptions =
    Choose<is_integer<A>, Text<' '>,
           Choose<sizeof(A) == 2,
                  Text<',', '1', ',', '1', ',', '0' + a_transposed, ',', '0' + b_transposed>,
                  Text<',', '1', ',', '1'>>>;

// Both forms of A are listed too, and comments hide the one that is not wanted.
template <class A, class B, int n, bool a_in_registers, class Options>
DEVICE void issue_wgmma(uint32 (&d)[n / 2], uint64 a, const uint32 (&a_words)[4], uint64 b,
                        bool accumulate) {
  using Open = Text<'/', '*'>;
  using Close = Text<'*', '/'>;
  static_assert(n % (is_integer<A> ? 16 : 8) == 0 && n <= 256);
  uint32 hidden = 0;
  const auto at = [&](int i) -> uint32& { return i < n / 2 ? d[i] : hidden; };
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %130, 0;"
      "wgmma.mma_async.sync.aligned.m64n%131k%132.%133.%134.%135 "
      "{%0, %1, %2, %3 %136 ,%4, %5, %6, %7 %137"
      ",%8, %9, %10, %11 %138 ,%12, %13, %14, %15 %139"
      ",%16, %17, %18, %19 %140 ,%20, %21, %22, %23 %141"
      ",%24, %25, %26, %27 %142 ,%28, %29, %30, %31 %143"
      ",%32, %33, %34, %35 %144 ,%36, %37, %38, %39 %145"
      ",%40, %41, %42, %43 %146 ,%44, %45, %46, %47 %147"
      ",%48, %49, %50, %51 %148 ,%52, %53, %54, %55 %149"
      ",%56, %57, %58, %59 %150 ,%60, %61, %62, %63 %151"
      ",%64, %65, %66, %67 %152 ,%68, %69, %70, %71 %153"
      ",%72, %73, %74, %75 %154 ,%76, %77, %78, %79 %155"
      ",%80, %81, %82, %83 %156 ,%84, %85, %86, %87 %157"
      ",%88, %89, %90, %91 %158 ,%92, %93, %94, %95 %159"
      ",%96, %97, %98, %99 %160 ,%100, %101, %102, %103 %161"
      ",%104, %105, %106, %107 %162 ,%108, %109, %110, %111 %163"
      ",%112, %113, %114, %115 %164 ,%116, %117, %118, %119 %165"
      ",%120, %121, %122, %123 %166 ,%124, %125, %126, %127 /**/}"
      ", %168 %128 %169 {%171, %172, %173, %174} %170, %129, p %167; }"
      : "+r"(at(0)), "+r"(at(1)), "+r"(at(2)), "+r"(at(3)), "+r"(at(4)), "+r"(at(5)), "+r"(at(6)),
        "+r"(at(7)), "+r"(at(8)), "+r"(at(9)), "+r"(at(10)), "+r"(at(11)), "+r"(at(12)),
        "+r"(at(13)), "+r"(at(14)), "+r"(at(15)), "+r"(at(16)), "+r"(at(17)), "+r"(at(18)),
        "+r"(at(19)), "+r"(at(20)), "+r"(at(21)), "+r"(at(22)), "+r"(at(23)), "+r"(at(24)),
        "+r"(at(25)), "+r"(at(26)), "+r"(at(27)), "+r"(at(28)), "+r"(at(29)), "+r"(at(30)),
        "+r"(at(31)), "+r"(at(32)), "+r"(at(33)), "+r"(at(34)), "+r"(at(35)), "+r"(at(36)),
        "+r"(at(37)), "+r"(at(38)), "+r"(at(39)), "+r"(at(40)), "+r"(at(41)), "+r"(at(42)),
        "+r"(at(43)), "+r"(at(44)), "+r"(at(45)), "+r"(at(46)), "+r"(at(47)), "+r"(at(48)),
        "+r"(at(49)), "+r"(at(50)), "+r"(at(51)), "+r"(at(52)), "+r"(at(53)), "+r"(at(54)),
        "+r"(at(55)), "+r"(at(56)), "+r"(at(57)), "+r"(at(58)), "+r"(at(59)), "+r"(at(60)),
        "+r"(at(61)), "+r"(at(62)), "+r"(at(63)), "+r"(at(64)), "+r"(at(65)), "+r"(at(66)),
        "+r"(at(67)), "+r"(at(68)), "+r"(at(69)), "+r"(at(70)), "+r"(at(71)), "+r"(at(72)),
        "+r"(at(73)), "+r"(at(74)), "+r"(at(75)), "+r"(at(76)), "+r"(at(77)), "+r"(at(78)),
        "+r"(at(79)), "+r"(at(80)), "+r"(at(81)), "+r"(at(82)), "+r"(at(83)), "+r"(at(84)),
        "+r"(at(85)), "+r"(at(86)), "+r"(at(87)), "+r"(at(88)), "+r"(at(89)), "+r"(at(90)),
        "+r"(at(91)), "+r"(at(92)), "+r"(at(93)), "+r"(at(94)), "+r"(at(95)), "+r"(at(96)),
        "+r"(at(97)), "+r"(at(98)), "+r"(at(99)), "+r"(at(100)), "+r"(at(101)), "+r"(at(102)),
        "+r"(at(103)), "+r"(at(104)), "+r"(at(105)), "+r"(at(106)), "+r"(at(107)), "+r"(at(108)),
        "+r"(at(109)), "+r"(at(110)), "+r"(at(111)), "+r"(at(112)), "+r"(at(113)), "+r"(at(114)),
        "+r"(at(115)), "+r"(at(116)), "+r"(at(117)), "+r"(at(118)), "+r"(at(119)), "+r"(at(120)),
        "+r"(at(121)), "+r"(at(122)), "+r"(at(123)), "+r"(at(124)), "+r"(at(125)), "+r"(at(126)),
        "+r"(at(127))
      : "l"(a), "l"(b), "r"(int(accumulate)), "n"(n), "n"(32 / sizeof(A)), "C"(WgmmaSum<A>::text),
        "C"(PtxName<A>::text), "C"(PtxName<B>::text), "C"(Cut<n, 8>::text), "C"(Cut<n, 16>::text),
        "C"(Cut<n, 24>::text), "C"(Cut<n, 32>::text), "C"(Cut<n, 40>::text), "C"(Cut<n, 48>::text),
        "C"(Cut<n, 56>::text), "C"(Cut<n, 64>::text), "C"(Cut<n, 72>::text), "C"(Cut<n, 80>::text),
        "C"(Cut<n, 88>::text), "C"(Cut<n, 96>::text), "C"(Cut<n, 104>::text),
        "C"(Cut<n, 112>::text), "C"(Cut<n, 120>::text), "C"(Cut<n, 128>::text),
        "C"(Cut<n, 136>::text), "C"(Cut<n, 144>::text), "C"(Cut<n, 152>::text),
        "C"(Cut<n, 160>::text), "C"(Cut<n, 168>::text), "C"(Cut<n, 176>::text),
        "C"(Cut<n, 184>::text), "C"(Cut<n, 192>::text), "C"(Cut<n, 200>::text),
        "C"(Cut<n, 208>::text), "C"(Cut<n, 216>::text), "C"(Cut<n, 224>::text),
        "C"(Cut<n, 232>::text), "C"(Cut<n, 240>::text), "C"(Cut<n, 248>::text), "C"(Options::text),
        "C"(Choose<a_in_registers, Open, Text<' '>>::text),
        "C"(Choose<a_in_registers, Close, Open>::text),
        "C"(Choose<a_in_registers, Text<' '>, Close>::text), "r"(a_words[0]), "r"(a_words[1]),
        "r"(a_words[2]), "r"(a_words[3]));
}

// d = a b, plus d if `accumulate`. `a` and `b` are matrix descriptors; transposed means not
// K-major. d holds int32 or float32 bits: n / 8 of mma.sync's d side by side, 16 rows to each warp.
template <class A, class B, int n, bool a_transposed, bool b_transposed>
DEVICE void wgmma(uint32 (&d)[n / 2], uint64 a, uint64 b, bool accumulate) {
  issue_wgmma<A, B, n, false, SharedOptions<A, a_transposed, b_transposed>>(d, a, {}, b,
                                                                            accumulate);
}

// The same for 16-bit floats, with each warp's `a` as mma.sync has it, and a K-major `b`. Those
// registers are read until the wait, so they must not change before it.
template <class T, int n>
DEVICE void wgmma(uint32 (&d)[n / 2], const uint32 (&a)[4], uint64 b, bool accumulate) {
  static_assert(sizeof(T) == 2);
  issue_wgmma<T, T, n, true, Text<',', '1', ',', '1', ',', '0'>>(d, 0, a, b, accumulate);
}

}  // namespace pycutlass::isa
