// RUN: anyshape-opt "%s" | anyshape-opt --print-op-generic | anyshape-opt | filecheck "%s"

// Polynomials have one normal form.
// CHECK: #dim<list [n, n, 0, n * 2, m + n, m + n, m * n, m * n]>
"test.op"() {d = #dim<list [n + 0, n * 1, n - n, n + n, n + m, m + n, n * m, m * n]>} : () -> ()
// CHECK-NEXT: #dim<list [n * n - 1, 3 - n, 7]>
"test.op"() {d = #dim<list [(n + 1) * (n - 1), 3 - n, 1 + 2 * 3]>} : () -> ()

// Division is exact where it can be, and rounds down.
// CHECK-NEXT: #dim<list [n * 2, 0, 1, n floordiv 2, n mod m, -4, 1]>
"test.op"() {d = #dim<list [n * 4 floordiv 2, n * 8 mod 4, (2 * n + 1) mod 2, n floordiv 2, n mod m, (-7) floordiv 2, (-7) mod 2]>} : () -> ()

// Sizes are never negative. Broadcasting is not max: 0 against 1 is 0.
// CHECK-NEXT: #dim<list [n, 0, min(n, 512), max(m, n), n, n, 0, broadcast(m, n)]>
"test.op"() {d = #dim<list [max(n, 0), min(n, 0), min(512, n), max(n, m), broadcast(n, 1), broadcast(n, n), broadcast(0, 1), broadcast(n, m)]>} : () -> ()

// Numbered unknowns and heap slots are symbols. Any other name can be quoted.
// CHECK-NEXT: #dim<list [?2 + ?3, H[0] * 2, "batch size", "mod", "min"]>
"test.op"() {d = #dim<list [?3 + ?2, 2 * H[0], "batch size", "mod", "min"]>} : () -> ()

// CHECK-NEXT: #dim<ints [0, -1, 2]>
"test.op"() {d = #dim<ints [0, -1, 2]>} : () -> ()

// CHECK-NEXT: #dim<conditions [n le 512, n mod 8 eq 0, m broadcasts n]>
"test.op"() {d = #dim<conditions [n le 512, n mod 8 eq 0, m broadcasts n]>} : () -> ()

// Every comparison is stored as == or <=.
// CHECK: where n + 1 <= 9 and 2 <= n and n + 1 <= m {
relax.func @f(%x: !relax.tensor<[n, m], f32>) where n < 9 and n >= 2 and m > n {
  relax.return
}
