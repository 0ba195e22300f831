// Correct: a kernel with a variable of each kind of type, to be looked at in a debugger. Build with -G.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum class Colour : unsigned char { Red, Green = 5, Blue };
enum Flags { kRead = 1, kWrite = 2, kRun = 4 };
enum Sign { kNegative = -1, kPositive = 1 };
typedef unsigned long long Count;

struct Packed {
  unsigned low : 3;
  int middle : 7;
  unsigned high : 20;
};
union Bits {
  float real;
  unsigned word;
};
struct Point {
  short x;
  double y;
};
struct Base {
  int id;
  __device__ virtual int sides() const { return 0; }
};
struct Square : Base {
  Point corner;
  __device__ int sides() const override {
    int count = id + corner.x;
    return count;  // METHOD
  }
};
struct Node {
  int value;
  Node* next;
  union {
    int tag;
    char letters[4];
  };
};

__device__ float accumulate(float& total, const Point& point, Point copy) {
  total += point.x + copy.y;
  return total;  // REFERENCES
}

__global__ void types(double* out, Point origin, const __grid_constant__ Packed given, bool flag) {
  int t = threadIdx.x;
  char letter = 'a' + t;
  signed char tiny = -t;
  bool odd = t & 1;
  Count big = (1ULL << 40) + t;
  float third = 1.0f / (t + 2);
  Colour colour = odd ? Colour::Green : Colour::Blue;
  Flags flags = Flags(kRead | (t << 2 & kRun));
  Sign sign = odd ? kNegative : kPositive;
  Packed packed = {unsigned(t) & 7, -t, given.high};
  Bits bits;
  bits.real = t;
  Square square;
  square.id = t;
  square.corner = origin;
  Base* shape = &square;
  Node last = {2, nullptr, {0x636261}};
  Node first = {1, &last, {7}};
  int grid[2][3] = {{t, 1, 2}, {3, 4, 5}};
  int same[16];
  for (int k = 0; k < 16; k++) same[k] = k < 14 ? 9 : k;
  char word[8] = "hi\n";
  const char* text = word;
  float4 vector = make_float4(t, 0.5f, -2, 1e10f);
  __half half_value = __ushort_as_half(0x3e00);        // 1.5
  __nv_bfloat16 brain = __ushort_as_bfloat16(0xc020);  // -2.5
  float total = __half2float(half_value) + __bfloat162float(brain) + 2;
  float returned = accumulate(total, origin, square.corner);
  int sides = shape->sides();
  double sum = letter + tiny + odd + big + third + int(colour) + flags + sign + packed.middle + sides + *text;  // ALL
  out[t] = sum + bits.word + first.next->value + grid[1][t % 3] + same[t] + vector.y + returned + flag;
}

int main() {
  double* out;
  cudaMalloc(&out, 4 * sizeof(double));
  types<<<1, 4>>>(out, Point{3, 0.25}, Packed{1, -2, 70000}, true);
  return cudaDeviceSynchronize() != cudaSuccess;
}
