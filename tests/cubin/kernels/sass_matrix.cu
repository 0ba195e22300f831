// Every shape of matrix instruction. Only compiled, for sm_90a, to give the decoder each of them.
#include <cstdint>

// The first registers of a fragment, which RUN declares and fills.
#define X1(name) "{" #name "0}"
#define X2(name) "{" #name "0, " #name "1}"
#define X4(name) "{" #name "0, " #name "1, " #name "2, " #name "3}"
#define X8(name) "{" #name "0, " #name "1, " #name "2, " #name "3, " #name "4, " #name "5, " #name "6, " #name "7}"

#define LOAD(type, name, at) "ld.volatile.global." type " " #name ", [%0 + " #at "];"
#define LOAD4(type, name) LOAD(type, name##0, 0) LOAD(type, name##1, 8) LOAD(type, name##2, 16) LOAD(type, name##3, 24)
#define LOAD8(type, name) \
  LOAD4(type, name) LOAD(type, name##4, 32) LOAD(type, name##5, 40) LOAD(type, name##6, 48) LOAD(type, name##7, 56)
#define STORE(type, name) "st.volatile.global." type " [%0], " #name ";"
#define RUN(type, code)                                                                                               \
  asm volatile("{ .reg ." type " a<8>, b<4>, c<4>; .reg .pred p; setp.ne.u32 p, %1, 0;" LOAD8(type, a) LOAD4(type, b) \
                   LOAD4(type, c) code STORE(type, c0) STORE(type, c1) STORE(type, c2)                                \
                       STORE(type, c3) "}" ::"l"(data + threadIdx.x),                                                 \
               "r"(word), "l"(descriptor))

#define MMA(name, C, A, B) "mma.sync.aligned." name " " C(c) ", " A(a) ", " B(b) ", " C(c) ";"
#define SPARSE(name, C, A, B) \
  "mma.sp::ordered_metadata.sync.aligned." name " " C(c) ", " A(a) ", " B(b) ", " C(c) ", %1, 0;"
// Twice, so that the code shows how long a result takes to reach the next one.
#define TWICE(code) code code

__global__ void warp_products(uint64_t* data, unsigned word, uint64_t descriptor) {
  RUN("b32", TWICE(MMA("m16n8k8.row.col.f16.f16.f16.f16", X2, X2, X1)));
  RUN("b32", TWICE(MMA("m16n8k16.row.col.f16.f16.f16.f16", X2, X4, X2)));
  RUN("b32", TWICE(MMA("m16n8k8.row.col.f32.bf16.bf16.f32", X4, X2, X1)));
  RUN("b32", TWICE(MMA("m16n8k16.row.col.f32.f16.f16.f32", X4, X4, X2)));
  RUN("b32", TWICE(MMA("m16n8k4.row.col.f32.tf32.tf32.f32", X4, X2, X1)));
  RUN("b32", TWICE(MMA("m16n8k8.row.col.f32.tf32.tf32.f32", X4, X4, X2)));
  RUN("b32", TWICE(MMA("m8n8k16.row.col.s32.s8.u8.s32", X2, X1, X1)));
  RUN("b32", TWICE(MMA("m16n8k16.row.col.s32.s8.s8.s32", X4, X2, X1)));
  RUN("b32", TWICE(MMA("m16n8k32.row.col.s32.u8.u8.s32", X4, X4, X2)));
  RUN("b32", TWICE(MMA("m8n8k128.row.col.s32.b1.b1.s32.and.popc", X2, X1, X1)));
  RUN("b32", TWICE(MMA("m16n8k128.row.col.s32.b1.b1.s32.and.popc", X4, X2, X1)));
  RUN("b32", TWICE(MMA("m16n8k256.row.col.s32.b1.b1.s32.and.popc", X4, X4, X2)));
  RUN("b32", TWICE(SPARSE("m16n8k16.row.col.f32.f16.f16.f32", X4, X2, X2)));
  RUN("b32", TWICE(SPARSE("m16n8k32.row.col.f16.f16.f16.f16", X2, X4, X4)));
  RUN("b32", TWICE(SPARSE("m16n8k32.row.col.f32.f16.f16.f32", X4, X4, X4)));
  RUN("b32", TWICE(SPARSE("m16n8k8.row.col.f32.tf32.tf32.f32", X4, X2, X2)));
  RUN("b32", TWICE(SPARSE("m16n8k16.row.col.f32.tf32.tf32.f32", X4, X4, X4)));
  RUN("b32", TWICE(SPARSE("m16n8k32.row.col.s32.s8.s8.s32", X4, X2, X2)));
  RUN("b32", TWICE(SPARSE("m16n8k64.row.col.s32.s8.s8.s32", X4, X4, X4)));
  RUN("f64", TWICE(MMA("m8n8k4.row.col.f64.f64.f64.f64", X2, X1, X1)));
  RUN("f64", TWICE(MMA("m16n8k4.row.col.f64.f64.f64.f64", X4, X2, X1)));
  RUN("f64", TWICE(MMA("m16n8k8.row.col.f64.f64.f64.f64", X4, X4, X2)));
  RUN("f64", TWICE(MMA("m16n8k16.row.col.f64.f64.f64.f64", X4, X8, X4)));
}

#define SHARED(count, C) \
  "ldmatrix.sync.aligned.m8n8." count ".shared.b16 " C(c) ", [%1];" \
  "stmatrix.sync.aligned.m8n8." count ".trans.shared.b16 [%1], " C(a) ";"

__global__ void matrix_moves(uint64_t* data, unsigned word, uint64_t descriptor) {
  RUN("b32", SHARED("x1", X1));
  RUN("b32", SHARED("x2", X2));
  RUN("b32", SHARED("x4", X4));
  RUN("b32", "movmatrix.sync.aligned.m8n8.trans.b16 c0, a0;");
}

#define WGMMA(name, operands)                                    \
  "wgmma.fence.sync.aligned; wgmma.mma_async." name " " operands \
  "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"

__global__ void __launch_bounds__(384, 1) warpgroup_products(uint64_t* data, unsigned word, uint64_t descriptor) {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 40; setmaxnreg.inc.sync.aligned.u32 96;");
  RUN("b32", WGMMA("sync.aligned.m64n8k16.f32.f16.f16", X4(c) ", %2, %2, p, 1, 1, 0, 0"));
  RUN("b32", WGMMA("sync.aligned.m64n8k16.f16.f16.f16", X2(c) ", " X4(a) ", %2, p, 1, -1, 1"));
  RUN("b32", WGMMA("sync.aligned.m64n16k16.f16.f16.f16", X4(c) ", %2, %2, 1, 1, 1, 0, 0"));
  RUN("b32", WGMMA("sync.aligned.m64n8k8.f32.tf32.tf32", X4(c) ", " X4(a) ", %2, 0, 1, 1"));
  RUN("b32", WGMMA("sync.aligned.m64n8k32.f32.e4m3.e5m2", X4(c) ", " X4(a) ", %2, p, 1, 1"));
  RUN("b32", WGMMA("sync.aligned.m64n16k32.f16.e4m3.e4m3", X4(c) ", %2, %2, p, 1, 1"));
  RUN("b32", WGMMA("sync.aligned.m64n8k32.s32.s8.u8", X4(c) ", " X4(a) ", %2, p"));
  RUN("b32", WGMMA("sync.aligned.m64n8k256.s32.b1.b1.and.popc", X4(c) ", " X4(a) ", %2, p"));
  RUN("b32", WGMMA("sp.sync.aligned.m64n8k32.f32.f16.f16", X4(c) ", %2, %2, b0, 0, p, 1, 1, 0, 0"));
  RUN("b32", WGMMA("sp.sync.aligned.m64n8k64.s32.s8.s8", X4(c) ", " X4(a) ", %2, b0, 0, p"));
}
