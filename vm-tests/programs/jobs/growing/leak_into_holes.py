"""A load frees most of what it read, and a leak then fills those holes, so it takes no new pages."""

# expect: kind=growth verdict=fragmentation
# mention: seen
import time

records = [b"x" * (40_000 + i % 2) for i in range(12_000)]
sample = records[19::20]
del records
seen = []
print("ready", flush=True)
while True:
    seen.append(b"y" * (20_000 + len(seen) % 2))  # HERE
    time.sleep(0.01)
