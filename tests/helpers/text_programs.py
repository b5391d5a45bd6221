"""Small programs whose text is hard to print and to parse again."""

PROGRAMS = {
    "control_flow": """
    relax.func private @twice(%v: f32[k]) -> f32[k * 2] {
      %0 = relax.concat %v, %v axis 0 : (f32[k], f32[k]) -> f32[?]
      relax.return %0 : f32[?]
    }
    relax.func @main(%x_1: f32[n], %go: i1[]) -> (f32[?], f32[?]) where n <= 512 {
      %cell = relax.ref_create %x_1 : f32[n] -> !relax.ref<f32[?]>
      %y = relax.if %go -> f32[?] {
        %y_1 = relax.call @twice(%x_1) : (f32[n]) -> f32[?]
        relax.ref_write %cell, %y_1 : !relax.ref<f32[?]>, f32[?]
        relax.yield %y_1 : f32[?]
      } else {
        %y_2 = relax.exp %x_1 : (f32[n]) -> f32[n]
        relax.yield %y_2 : f32[n]
      }
      %z = relax.loop %go (%acc: f32[k] = %y) -> f32[?] {
        %grown = relax.concat %acc, %x_1 axis 0 : (f32[k], f32[n]) -> f32[?]
        %stop = relax.constant false : i1[]
        relax.yield %stop, %grown : i1[], f32[?]
      }
      %held = relax.ref_read %cell : !relax.ref<f32[?]> -> f32[?]
      relax.return %z, %held : f32[?], f32[?]
    }""",
    "tuples": """
    relax.func @main(%pair: !relax.tuple<f32[n], f32[?]>, %sh: !relax.shape<[2 * m + 1]>)
        -> !relax.tuple<f32[?], !relax.shape<[m]>> {
      %a = relax.tuple_get %pair[0] : !relax.tuple<f32[n], f32[?]> -> f32[n]
      %b = relax.tuple_get %pair[1] : !relax.tuple<f32[n], f32[?]> -> f32[?]
      %sum = relax.add %a, %b : (f32[n], f32[?]) -> f32[?]
      %half = relax.shape : !relax.shape<[m]>
      %out = relax.tuple(%sum, %half)
        : (f32[?], !relax.shape<[m]>) -> !relax.tuple<f32[?], !relax.shape<[m]>>
      relax.return %out : !relax.tuple<f32[?], !relax.shape<[m]>>
    }""",
    "unknown_dims": """
    relax.func @main(%0: f32[?, ?], %1: f32[?, ?], %any: f32[*]) -> f32[?] {
      %out = relax.dataflow -> f32[?] {
        %product = relax.matmul %0, %1 : (f32[?, ?], f32[?, ?]) -> f32[?, ?]
        %known = relax.match_shape %any : f32[*] -> f32[rows, ?]
        %both = relax.concat %product, %known axis 0 : (f32[?, ?], f32[rows, ?]) -> f32[?, ?]
        %soft = relax.softmax %both axis 1 : (f32[?, ?]) -> f32[?, ?]
        %total = relax.sum %soft axes [0] : (f32[?, ?]) -> f32[?]
        relax.output %total : f32[?]
      }
      relax.return %out : f32[?]
    }""",
    "beyond_ascii": """
    relax.func @main(%x: f32["größe", "min"]) -> f32["größe", "min"] {
      relax.assert "größe" <= 8, "zu groß: {x}"
      %y = relax.exp %x : (f32["größe", "min"]) -> f32["größe", "min"] loc("/é/Exp")
      relax.return %y : f32["größe", "min"]
    }""",
    "special_constants": """
    relax.func @main(%x: f32[n, 4], %d: f64[n]) -> (f32[n, 4], f64[n]) {
      %specials = relax.constant [inf, -inf, nan, -0.0] : f32[4]
      %zeros = relax.constant [0.0, -0.0, 1.0e-45, 0.1] : f32[4]
      %payloads = relax.constant bytes<"0x0100C07F0000C0FF0100807FFFFFFFFF"> : f32[4]
      %zero = relax.constant -0.0 : f32[]
      %payload = relax.constant bytes<"0x2301C0FF"> : f32[]
      %low = relax.constant -inf : f64[]
      %a = relax.add %x, %specials : (f32[n, 4], f32[4]) -> f32[n, 4]
      %b = relax.add %a, %zeros : (f32[n, 4], f32[4]) -> f32[n, 4]
      %c = relax.add %b, %payloads : (f32[n, 4], f32[4]) -> f32[n, 4]
      %e = relax.add %c, %zero : (f32[n, 4], f32[]) -> f32[n, 4]
      %f = relax.add %e, %payload : (f32[n, 4], f32[]) -> f32[n, 4]
      %g = relax.maximum %d, %low : (f64[n], f64[]) -> f64[n]
      relax.return %f, %g : f32[n, 4], f64[n]
    }""",
}
