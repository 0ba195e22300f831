// Instantiates the kernels of CUB and Thrust that programs use most. It is only compiled, for census.sh.
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/merge.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <cub/device/device_histogram.cuh>
#include <cub/device/device_segmented_sort.cuh>

struct IsPositive {
  template <class T>
  __device__ bool operator()(T value) const {
    return value > 0;
  }
};

struct ByMagnitude {
  template <class T>
  __device__ bool operator()(T a, T b) const {
    return a * a < b * b;
  }
};

template <class T>
T use(thrust::device_vector<T>& a, thrust::device_vector<T>& b, int* counts, void* workspace, size_t size) {
  thrust::sort(a.begin(), a.end());
  thrust::sort_by_key(a.begin(), a.end(), b.begin(), ByMagnitude());
  thrust::inclusive_scan(a.begin(), a.end(), b.begin());
  thrust::copy_if(a.begin(), a.end(), b.begin(), IsPositive());
  thrust::unique(a.begin(), a.end());
  thrust::merge(a.begin(), a.end(), a.begin(), a.end(), b.begin());
  thrust::reduce_by_key(a.begin(), a.end(), b.begin(), a.begin(), b.begin());
  T *in = a.data().get(), *out = b.data().get();
  cub::DeviceHistogram::HistogramEven(workspace, size, in, counts, 10, T(0), T(9), 100);
  cub::DeviceSegmentedSort::SortKeys(workspace, size, in, out, 100, 4, counts, counts + 1);
  return thrust::reduce(a.begin(), a.end());
}

template int use(thrust::device_vector<int>&, thrust::device_vector<int>&, int*, void*, size_t);
template double use(thrust::device_vector<double>&, thrust::device_vector<double>&, int*, void*, size_t);
