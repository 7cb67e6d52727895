// The engine's kernels for one thread, on contiguous float32 (height, width, image, channel) maps.
// Filters are (tap, in, out). A "pixel" is the run of images × channels values at one place.

#include <algorithm>
#include <cstring>
#include <vector>

typedef float Lanes __attribute__((vector_size(32), aligned(4), may_alias));
#define EACH(i, count) _Pragma("GCC ivdep") for (long i = 0; i < (count); i++)
#define UNROLLED(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)

// ---- Sums of matrix products

struct Term {
  const float *a, *b;
};

struct Products {
  const Term* terms;
  long count, depth, a_row, a_depth, columns;
  float* c;
  bool add;
};

// A block of c that stays in registers. Its last vector may overlap the one before.
template <int ROWS, int VECTORS>
static inline void block(const Products& p, long row, long column) {
  long at[VECTORS];
  UNROLLED(v, VECTORS) at[v] = std::min(column + 8 * v, p.columns - 8);
  const long a_row = p.a_row, a_depth = p.a_depth, columns = p.columns, depth = p.depth;
  float* c = p.c + row * columns;
  Lanes sum[ROWS][VECTORS];
  UNROLLED(r, ROWS) UNROLLED(v, VECTORS)
    sum[r][v] = p.add ? *(Lanes*)(c + r * columns + at[v]) : Lanes{};
  for (long t = 0; t < p.count; t++) {
    const float *a = p.terms[t].a + row * a_row, *b = p.terms[t].b;
#pragma GCC unroll 4
    for (long k = 0; k < depth; k++, a += a_depth, b += columns) {
      Lanes right[VECTORS];
      UNROLLED(v, VECTORS) right[v] = *(Lanes*)(b + at[v]);
      UNROLLED(r, ROWS) UNROLLED(v, VECTORS) sum[r][v] += a[r * a_row] * right[v];
    }
  }
  UNROLLED(r, ROWS) UNROLLED(v, VECTORS) *(Lanes*)(c + r * columns + at[v]) = sum[r][v];
}

template <int ROWS, int VECTORS>
static void strip(const Products& p, long row, long rows, long column) {
  for (; row + ROWS <= rows; row += ROWS) block<ROWS, VECTORS>(p, row, column);
  if constexpr (ROWS > 1)
    if (row < rows) strip<ROWS - 1, VECTORS>(p, row, rows, column);
}

// c (+)= the sum of a @ b over the terms. There must be at least 16 columns.
static void multiply(const Products& p, long rows) {
  long column = 0;
  for (; p.columns - column > 24; column += 16) strip<6, 2>(p, 0, rows, column);
  if (p.columns - column > 16) strip<4, 3>(p, 0, rows, column);
  else strip<6, 2>(p, 0, rows, column);
}

// ---- Any convolution, as one product for each output pixel and tap

struct Shape {
  long height, width, images, in, out, size, stride;
  long out_height() const { return (height + stride - 1) / stride; }
  long out_width() const { return (width + stride - 1) / stride; }

  // Calls visit(tap, input pixel) for the taps of an output pixel that miss the padding.
  template <class Visit> void inputs_of(long pixel, Visit visit) const {
    for (long tap = 0; tap < size * size; tap++) {
      long i = pixel / out_width() * stride + tap / size - size / 2;
      long j = pixel % out_width() * stride + tap % size - size / 2;
      if (i >= 0 && i < height && j >= 0 && j < width) visit(tap, i * width + j);
    }
  }

  // Calls visit(tap, output pixel) for the taps that read an input pixel.
  template <class Visit> void outputs_of(long pixel, Visit visit) const {
    for (long tap = 0; tap < size * size; tap++) {
      long i = pixel / width - tap / size + size / 2, j = pixel % width - tap % size + size / 2;
      if (i < 0 || j < 0 || i % stride || j % stride) continue;
      if (i / stride < out_height() && j / stride < out_width())
        visit(tap, i / stride * out_width() + j / stride);
    }
  }
};

extern "C" void direct(const Shape& s, const float* x, const float* filters, float* y) {
  std::vector<Term> terms(s.size * s.size);
  for (long pixel = 0; pixel < s.out_height() * s.out_width(); pixel++) {
    long count = 0;
    s.inputs_of(pixel, [&](long tap, long source) {
      terms[count++] = {x + source * s.images * s.in, filters + tap * s.in * s.out};
    });
    float* target = y + pixel * s.images * s.out;
    multiply({terms.data(), count, s.in, s.in, 1, s.out, target, false}, s.images);
  }
}

// Its filters are (tap, out, in).
extern "C" void direct_dx(const Shape& s, const float* dy, const float* filters, float* dx) {
  std::vector<Term> terms(s.size * s.size);
  for (long pixel = 0; pixel < s.height * s.width; pixel++) {
    long count = 0;
    s.outputs_of(pixel, [&](long tap, long source) {
      terms[count++] = {dy + source * s.images * s.out, filters + tap * s.in * s.out};
    });
    float* target = dx + pixel * s.images * s.in;
    multiply({terms.data(), count, s.out, s.out, 1, s.in, target, false}, s.images);
  }
}

extern "C" void direct_dw(const Shape& s, const float* x, const float* dy, float* d_filters) {
  std::fill_n(d_filters, s.size * s.size * s.in * s.out, 0.f);
  for (long pixel = 0; pixel < s.out_height() * s.out_width(); pixel++)
    s.inputs_of(pixel, [&](long tap, long source) {
      Term term{x + source * s.images * s.in, dy + pixel * s.images * s.out};
      multiply({&term, 1, s.images, 1, s.in, s.out, d_filters + tap * s.in * s.out, true}, s.in);
    });
}

// ---- Winograd's F(4×4, 3×3), for sides that divide by 4, at the points 0, ±P, ±Q and infinity

constexpr float P = 0.625f, Q = 1.5f, P2 = P * P, Q2 = Q * Q;
constexpr long MOST_ROWS = 96, LONGEST_RUN = MOST_ROWS * 512;
using In = const float* const*;
using Out = float* const*;

static inline void spread(In d, Out t, long length) {
  EACH(i, length) {
    float d0 = d[0][i], d1 = d[1][i], d2 = d[2][i], d3 = d[3][i], d4 = d[4][i], d5 = d[5][i];
    float even_p = d4 - Q2 * d2, odd_p = d3 - Q2 * d1, even_q = d4 - P2 * d2, odd_q = d3 - P2 * d1;
    t[0][i] = P2 * Q2 * d0 - (P2 + Q2) * d2 + d4;
    t[1][i] = even_p + P * odd_p, t[2][i] = even_p - P * odd_p;
    t[3][i] = even_q + Q * odd_q, t[4][i] = even_q - Q * odd_q;
    t[5][i] = P2 * Q2 * d1 - (P2 + Q2) * d3 + d5;
  }
}

static inline void collect(In m, Out y, long length) {
  EACH(i, length) {
    float even_p = m[1][i] + m[2][i], odd_p = m[1][i] - m[2][i], first = m[0][i];
    float even_q = m[3][i] + m[4][i], odd_q = m[3][i] - m[4][i], last = m[5][i];
    y[0][i] = first + even_p + even_q;
    y[1][i] = P * odd_p + Q * odd_q;
    y[2][i] = P2 * even_p + Q2 * even_q;
    y[3][i] = P2 * P * odd_p + Q2 * Q * odd_q + last;
  }
}

static inline void collect_transposed(In y, Out m, long length) {
  EACH(i, length) {
    float y0 = y[0][i], y1 = y[1][i], y2 = y[2][i], y3 = y[3][i];
    float even_p = y0 + P2 * y2, odd_p = y1 + P2 * y3, even_q = y0 + Q2 * y2, odd_q = y1 + Q2 * y3;
    m[0][i] = y0, m[5][i] = y3;
    m[1][i] = even_p + P * odd_p, m[2][i] = even_p - P * odd_p;
    m[3][i] = even_q + Q * odd_q, m[4][i] = even_q - Q * odd_q;
  }
}

constexpr float AT_0 = 1 / (P2 * Q2), AT_P = 0.5f / (P2 * (P2 - Q2)), AT_Q = 0.5f / (Q2 * (Q2 - P2));

static inline void taps(In g, Out u, long length) {
  EACH(i, length) {
    float g0 = g[0][i], g1 = g[1][i], g2 = g[2][i], even_p = g0 + P2 * g2, even_q = g0 + Q2 * g2;
    u[0][i] = AT_0 * g0, u[5][i] = g2;
    u[1][i] = AT_P * (even_p + P * g1), u[2][i] = AT_P * (even_p - P * g1);
    u[3][i] = AT_Q * (even_q + Q * g1), u[4][i] = AT_Q * (even_q - Q * g1);
  }
}

static inline void taps_transposed(In u, Out g, long length) {
  EACH(i, length) {
    float even_p = AT_P * (u[1][i] + u[2][i]), odd_p = AT_P * (u[1][i] - u[2][i]), first = u[0][i];
    float even_q = AT_Q * (u[3][i] + u[4][i]), odd_q = AT_Q * (u[3][i] - u[4][i]), last = u[5][i];
    g[0][i] = AT_0 * first + even_p + even_q;
    g[1][i] = P * odd_p + Q * odd_q;
    g[2][i] = P2 * even_p + Q2 * even_q + last;
  }
}

// Applies a transform of FROM values to TO along both axes of a tile, a cacheful at a time.
template <int FROM, int TO, void transform(In, Out, long), class Source, class Target>
static void both_axes(Source source, Target target, long length) {
  constexpr long PIECE = 480;
  alignas(64) float half[TO][FROM][PIECE];
  const float* from[FROM];
  float* to[TO];
  for (long start = 0; start < length; start += PIECE) {
    long piece = std::min(PIECE, length - start);
    for (int j = 0; j < FROM; j++) {
      UNROLLED(i, FROM) from[i] = source(i, j) + start;
      UNROLLED(i, TO) to[i] = half[i][j];
      transform(from, to, piece);
    }
    for (int i = 0; i < TO; i++) {
      UNROLLED(j, FROM) from[j] = half[i][j];
      UNROLLED(j, TO) to[j] = target(i, j) + start;
      transform(from, to, piece);
    }
  }
}

// The 36 matrices of a transformed tile, spaced so that they do not share cache sets.
struct Stack {
  std::vector<float> values;
  float* first;
  long step;
  void fit(long length) {
    step = (length + 31) / 32 * 32 + 16;
    if (long(values.size()) < 36 * step + 16) values.resize(36 * step + 16);
    first = values.data() + (-size_t(values.data()) % 64) / 4;
  }
  float* operator[](long product) const { return first + product * step; }
  auto from(long offset) const {
    return [this, offset](int i, int j) { return (*this)[i * 6 + j] + offset; };
  }
};

static Stack inputs, outputs, weights;
static const float zeros[LONGEST_RUN] = {};

// The matrices have a row for each tile of each image. A run is the rows of one tile.
struct Run {
  long top, left, image, images, row;
};

// Calls work(runs, rows) for as many rows at a time as stay in cache.
template <class Work> static void in_blocks(const Shape& s, Work work) {
  const long most = s.in <= 40 ? 24 : MOST_ROWS, across = s.width / 4;
  inputs.fit(most * s.in), outputs.fit(most * s.out);
  std::vector<Run> runs;
  long rows = 0;
  for (long tile = 0; tile < s.height / 4 * across; tile++)
    for (long image = 0; image < s.images;) {
      long images = std::min(s.images - image, most - rows);
      runs.push_back({tile / across * 4, tile % across * 4, image, images, rows});
      image += images, rows += images;
      if (rows == most) work(runs, rows), runs.clear(), rows = 0;
    }
  if (rows) work(runs, rows);
}

template <class Value> static auto tile_of(const Shape& s, Value* y, const Run& run) {
  return [&s, y, &run](int i, int j) {
    return y + (((run.top + i) * s.width + run.left + j) * s.images + run.image) * s.out;
  };
}

static void spread_tile(const Shape& s, const float* x, const Run& run) {
  auto padded = [&](long i, long j) {
    i += run.top - 1, j += run.left - 1;
    if (i < 0 || i >= s.height || j < 0 || j >= s.width) return zeros;
    return x + ((i * s.width + j) * s.images + run.image) * s.in;
  };
  both_axes<6, 6, spread>(padded, inputs.from(run.row * s.in), run.images * s.in);
}

extern "C" void winograd(const Shape& s, const float* x, const float* filters, float* y) {
  weights.fit(s.in * s.out);
  auto tap = [&](int i, int j) { return filters + (i * 3 + j) * s.in * s.out; };
  both_axes<3, 6, taps>(tap, weights.from(0), s.in * s.out);
  in_blocks(s, [&](const std::vector<Run>& runs, long rows) {
    for (const Run& run : runs) spread_tile(s, x, run);
    for (long product = 0; product < 36; product++) {
      Term term{inputs[product], weights[product]};
      multiply({&term, 1, s.in, s.in, 1, s.out, outputs[product], false}, rows);
    }
    for (const Run& run : runs)
      both_axes<6, 4, collect>(outputs.from(run.row * s.out), tile_of(s, y, run), run.images * s.out);
  });
}

extern "C" void winograd_dw(const Shape& s, const float* x, const float* dy, float* d_filters) {
  weights.fit(s.in * s.out);
  bool add = false;
  in_blocks(s, [&](const std::vector<Run>& runs, long rows) {
    for (const Run& run : runs) {
      spread_tile(s, x, run);
      both_axes<4, 6, collect_transposed>(
          tile_of(s, dy, run), outputs.from(run.row * s.out), run.images * s.out);
    }
    for (long product = 0; product < 36; product++) {
      Term term{inputs[product], outputs[product]};
      multiply({&term, 1, rows, 1, s.in, s.out, weights[product], add}, s.in);
    }
    add = true;
  });
  auto tap = [&](int i, int j) { return d_filters + (i * 3 + j) * s.in * s.out; };
  both_axes<6, 3, taps_transposed>(weights.from(0), tap, s.in * s.out);
}

// ---- Depthwise convolution. Its filters are (tap, image, channel).

extern "C" void depthwise(const Shape& s, const float* x, const float* filters, float* y) {
  const long n = s.images * s.in;
  for (long pixel = 0; pixel < s.out_height() * s.out_width(); pixel++, y += n) {
    std::fill_n(y, n, 0.f);
    s.inputs_of(pixel, [&](long tap, long source) {
      EACH(i, n) y[i] += x[source * n + i] * filters[tap * n + i];
    });
  }
}

extern "C" void depthwise_backward(
    const Shape& s, const float* x, const float* filters, const float* dy, float* dx, float* d_filters) {
  const long n = s.images * s.in;
  std::fill_n(d_filters, 9 * n, 0.f);
  for (long pixel = 0; pixel < s.height * s.width; pixel++, x += n, dx += n) {
    std::fill_n(dx, n, 0.f);
    s.outputs_of(pixel, [&](long tap, long source) {
      EACH(i, n) {
        dx[i] += dy[source * n + i] * filters[tap * n + i];
        d_filters[tap * n + i] += dy[source * n + i] * x[i];
      }
    });
  }
}

// ---- Normalisation, with one mean, variance, scale and shift for each image and channel

// Sums are taken from the first pixel's value, so that a large mean costs no precision.
extern "C" void moments(long pixels, long n, const float* x, float* mean, float* var) {
  std::fill_n(mean, n, 0.f), std::fill_n(var, n, 0.f);
  for (long at = n; at < pixels * n; at += n)
    EACH(i, n) {
      float offset = x[at + i] - x[i];
      mean[i] += offset, var[i] += offset * offset;
    }
  EACH(i, n) {
    float offset = mean[i] / pixels;
    mean[i] = x[i] + offset, var[i] = std::max(var[i] / pixels - offset * offset, 0.f);
  }
}

extern "C" void scale_shift(
    long pixels, long n, const float* x, const float* scale, const float* shift,
    const float* shortcut, long relu, float* y) {
  for (long at = 0; at < pixels * n; at += n)
    EACH(i, n) {
      float value = x[at + i] * scale[i] + shift[i] + (shortcut ? shortcut[at + i] : 0);
      y[at + i] = relu && value < 0 ? 0 : value;
    }
}

// Without a ReLU there is no y. `passed` is the gradient before the ReLU.
extern "C" void scale_shift_backward(
    long pixels, long n, const float* x, const float* y, const float* dy,
    float* passed, float* d_scale, float* d_shift) {
  std::fill_n(d_scale, n, 0.f), std::fill_n(d_shift, n, 0.f);
  for (long at = 0; at < pixels * n; at += n)
    EACH(i, n) {
      float gradient = dy[at + i];
      if (y) gradient = y[at + i] > 0 ? gradient : 0;
      passed[at + i] = gradient, d_scale[i] += gradient * x[at + i], d_shift[i] += gradient;
    }
}

extern "C" void moments_backward(
    long pixels, long n, const float* x, const float* passed, const float* scale,
    const float* slope, const float* constant, float* dx) {
  for (long at = 0; at < pixels * n; at += n)
    EACH(i, n) dx[at + i] = passed[at + i] * scale[i] + x[at + i] * slope[i] + constant[i];
}
