"""A job loads its shards and then replaces them one by one, so one line gains just what another gives up."""

# expect: none
import mmap
import time

SIZE = 256 << 10


def empty_shard():
    return mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE)


raw = b"x" * SIZE
print("ready", flush=True)
time.sleep(2)
shards = [empty_shard() for _ in range(400)]
for shard in shards:
    shard.write(raw)
while True:
    for index, shard in enumerate(shards):
        shards[index] = empty_shard()
        shards[index].write(shard[:].swapcase())
        time.sleep(0.05)
