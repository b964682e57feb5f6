// Build and drop binary trees of short strings: little but malloc and free.
// Usage: allocate [ROUNDS]. Prints the seconds that the rounds took.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct node { struct node *sides[2]; char *key; };

static void insert(struct node **at, const char *key) {
    while (*at) at = &(*at)->sides[strcmp(key, (*at)->key) > 0];
    *at = malloc(sizeof **at);
    **at = (struct node){.key = strdup(key)};
}

static void drop(struct node *node) {
    if (!node) return;
    drop(node->sides[0]);
    drop(node->sides[1]);
    free(node->key);
    free(node);
}

int main(int count, char **words) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int round = count > 1 ? atoi(words[1]) : 100; round > 0; round--) {
        struct node *root = NULL;
        char key[32];
        for (int leaf = 0; leaf < 10000; leaf++) sprintf(key, "%d", rand()), insert(&root, key);
        drop(root);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("seconds %.3f\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
}
