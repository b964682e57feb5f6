// Allocates, throws and computes on two threads until its input ends. Every round must give the same sum.
#include "truth.h"
#include <atomic>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

NOINLINE size_t one_round() {
    std::map<int, std::string> table;
    size_t sum = 0;
    for (int key = 0; key < 300; key++) table[key * 7919 % 101] += std::string(key, 'a' + key % 26);
    for (auto &entry : table) sum = sum * 31 + std::hash<std::string>()(entry.second);
    try {
        volatile size_t absurd = ~(size_t)0 / 4;
        sum += (size_t) new char[absurd];
    } catch (const std::bad_alloc &) {
        sum++;
    }
    return sum;
}

int main() {
    const size_t expected = one_round();
    std::atomic<bool> stop(false);
    std::thread worker([&] {
        while (!stop) {
            std::thread([&] { if (one_round() != expected) abort(); }).join();
            if (one_round() != expected) abort();
        }
    });
    ready();
    stop = true;
    worker.join();
    printf("sum %zx\n", expected);
}
