"""A paged attention in Triton, whose page table has one entry that is far outside the cache."""
import torch
import triton
import triton.language as tl


@triton.jit
def compute_attention(output, queries, keys, values, page_table, page_count, PAGE: tl.constexpr, WIDTH: tl.constexpr):
    sequence = tl.program_id(0)
    tile = tl.arange(0, PAGE)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    query = tl.load(queries + sequence * PAGE * WIDTH + tile)
    maximum = tl.full([PAGE], float("-inf"), tl.float32)
    total = tl.zeros([PAGE], tl.float32)
    result = tl.zeros([PAGE, WIDTH], tl.float32)
    for index in range(page_count):
        page = tl.load(page_table + sequence * page_count + index).to(tl.int64)
        key = tl.load(keys + page * PAGE * WIDTH + tile)  # FAULT
        scores = tl.dot(query, tl.trans(key))
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights = tl.exp(scores - new_maximum[:, None])
        scale = tl.exp(maximum - new_maximum)
        value = tl.load(values + page * PAGE * WIDTH + tile)
        result = result * scale[:, None] + tl.dot(weights.to(tl.float16), value)
        total = total * scale + tl.sum(weights, 1)
        maximum = new_maximum
    tl.store(output + sequence * PAGE * WIDTH + tile, result / total[:, None])


torch.manual_seed(0)
queries = torch.randn(4, 32, 64).half().cuda()
keys, values = (torch.randn(8, 32, 64).half().cuda() for _ in range(2))
page_table = (torch.arange(4 * 8, dtype=torch.int32) * 3 % 8).view(4, 8)
page_table[2, 5] = 2**31 - 1
output = torch.empty(4, 32, 64, device="cuda")
compute_attention[(4,)](output, queries, keys, values, page_table.cuda(), 8, 32, 64, num_stages=3)
torch.cuda.synchronize()
