// RUN: anyshape-opt "%s" -p reassociate | filecheck "%s"

!A = !relax.tensor<[m, k], f32>
!B = !relax.tensor<[k, n], f32>
!C = !relax.tensor<[n, n], f32>
!v = !relax.tensor<[n], f32>
!any = !relax.tensor<*, f32>

// CHECK-LABEL: relax.func @chain
// CHECK-NEXT:    %[[CV:.*]] = relax.matmul %c, %v : {{.*}} -> !relax.tensor<[n], f32>
// CHECK-NEXT:    %[[BCV:.*]] = relax.matmul %b, %[[CV]] : {{.*}} -> !relax.tensor<[k], f32>
// CHECK-NEXT:    %[[Y:.*]] = relax.matmul %a, %[[BCV]] : {{.*}} -> !relax.tensor<[m], f32>
// CHECK-NEXT:    relax.return %[[Y]]
relax.func @chain(%a: !A, %b: !B, %c: !C, %v: !v) -> !any {
  %ab = relax.matmul %a, %b : (!A, !B) -> !any
  %abc = relax.matmul %ab, %c : (!any, !C) -> !any
  %y = relax.matmul %abc, %v : (!any, !v) -> !any
  relax.return %y : !any
}

// A product that is needed anyway stays.
// CHECK-LABEL: relax.func @shared
// CHECK-NEXT:    %[[AB:.*]] = relax.matmul %a, %b :
// CHECK-NEXT:    relax.matmul %[[AB]], %v :
relax.func @shared(%a: !A, %b: !B, %v: !v) -> (!any, !any) {
  %ab = relax.matmul %a, %b : (!A, !B) -> !any
  %y = relax.matmul %ab, %v : (!any, !v) -> !any
  relax.return %y, %ab : !any, !any
}
