#include "example.h"

#include <stdlib.h>

#include "bytes.h"
#include "cpu.h"
#include "varints.h"

/* Where one row's values go, and what has been found for it so far. */
typedef struct {
    const uint8_t *data;
    Kind wanted, found;
    uint8_t *values;
    int64_t room, count;
} List;

KERNEL void append(List *list, const void *value, size_t size) {
    if (list->count < list->room) memcpy(list->values + list->count * size, value, size);
    list->count++;
}

KERNEL int64_t room_left(const List *list) {
    return list->count < list->room ? list->room - list->count : 0;
}

KERNEL bool append_floats(List *list, Cursor run) {
    if (remaining(&run) % 4) return false;
    int64_t count = (int64_t)remaining(&run) / 4, room = room_left(list);
    if (count == 1) {
        append(list, run.at, 4);
        return true;
    }
    if (room) memcpy(list->values + list->count * 4, run.at, 4 * (count < room ? count : room));
    list->count += count;
    return true;
}

KERNEL bool append_ints(List *list, Cursor run) {
    if (remaining(&run) <= MAX_VARINT_BYTES) {
        for (uint64_t value; run.at < run.end; append(list, &value, 8))
            if (!read_varint(&run, &value)) return false;
        return true;
    }
    int64_t room = room_left(list);
    int64_t count = read_varints(run, room ? list->values + 8 * list->count : NULL, (size_t)room);
    list->count += count;
    return count >= 0;
}

KERNEL bool append_delimited(List *list, Cursor bytes) {
    if (list->wanted == FLOAT_LIST) return append_floats(list, bytes);
    if (list->wanted == INT64_LIST) return append_ints(list, bytes);
    int64_t span[2] = {bytes.at - list->data, bytes.end - list->data};
    append(list, span, sizeof span);
    return true;
}

KERNEL bool read_list(List *list, Cursor message) {
    while (message.at < message.end) {
        uint32_t tag;
        uint64_t value;
        Cursor bytes;
        if (!read_tag(&message, &tag)) return false;
        if (tag == tag_of(1, DELIMITED)) {
            if (!read_delimited(&message, &bytes) || !append_delimited(list, bytes)) return false;
        } else if (tag == tag_of(1, VARINT) && list->wanted == INT64_LIST) {
            if (!read_varint(&message, &value)) return false;
            append(list, &value, 8);
        } else if (tag == tag_of(1, FIXED32) && list->wanted == FLOAT_LIST) {
            if (!read_bytes(&message, 4, &bytes)) return false;
            append(list, bytes.at, 4);
        } else if (!skip_field(&message, tag)) {
            return false;
        }
    }
    return true;
}

/* Lists of one kind are joined; a list of another kind replaces what came before it. */
KERNEL bool read_feature(List *list, Cursor feature) {
    while (feature.at < feature.end) {
        uint32_t tag;
        Cursor message;
        if (!read_tag(&feature, &tag)) return false;
        if ((tag & 7) != DELIMITED || tag >> 3 > INT64_LIST) {
            if (!skip_field(&feature, tag)) return false;
            continue;
        }
        if (!read_delimited(&feature, &message)) return false;
        if (tag >> 3 != list->found) list->count = 0;
        list->found = tag >> 3;
        if (list->found == list->wanted && !read_list(list, message)) return false;
    }
    return true;
}

/* Moves to the next length-delimited field with this number: 1 if found, 0 at the end, -1 if
 * the message is malformed. */
KERNEL int next_field(Cursor *message, uint32_t field, Cursor *bytes) {
    while (message->at < message->end) {
        uint32_t tag;
        if (!read_tag(message, &tag)) return -1;
        if (tag == tag_of(field, DELIMITED)) return read_delimited(message, bytes) ? 1 : -1;
        if (!skip_field(message, tag)) return -1;
    }
    return 0;
}

KERNEL List list_for(const Request *request, const uint8_t *data, size_t row) {
    const int64_t *offsets = request->offsets;
    return (List){
        .data = data,
        .wanted = request->kind,
        .values = request->values + (offsets ? (size_t)offsets[row] : row) * request->stride,
        .room = offsets ? offsets[row + 1] - offsets[row] : request->width,
    };
}

KERNEL int32_t count_of(const List *list) {
    return list->found == list->wanted ? (int32_t)list->count : OTHER_KIND - (int32_t)list->found;
}

KERNEL bool answer(const Request *request, const uint8_t *data, size_t row, int32_t *counts,
                   Cursor entry) {
    List list = list_for(request, data, row);
    Cursor feature;
    int status;
    while ((status = next_field(&entry, 2, &feature)) > 0)
        if (!read_feature(&list, feature)) return false;
    counts[request->number] = count_of(&list);
    return status == 0;
}

/* Finds the entry's last key, and trims the entry where the key leads it, as it mostly does. */
KERNEL bool read_key(Cursor *entry, Cursor *key) {
    Cursor rest = *entry;
    *key = (Cursor){entry->at, entry->at};
    while (rest.at < rest.end) {
        bool leads = rest.at == entry->at;
        uint32_t tag;
        Cursor value;
        if (!read_tag(&rest, &tag)) return false;
        if (tag == tag_of(1, DELIMITED)) {
            if (!read_delimited(&rest, key)) return false;
            if (leads) entry->at = rest.at;
        } else if (!(tag == tag_of(2, DELIMITED) ? read_delimited(&rest, &value)
                                                 : skip_field(&rest, tag))) {
            return false;
        }
    }
    return true;
}

/* An open-addressed table of the requests by key. */
typedef struct {
    struct Slot {
        uint64_t hash;
        Request *request;
    } *slots;
    int bits;
} Keys;

/* Keys of one size, up to eight bytes, never share a hash, so they need no comparison. */
KERNEL uint64_t hash_key(const uint8_t *key, size_t size) {
    const uint64_t spread = 0x9E3779B97F4A7C15u;
    uint64_t hash = 0;
    if (size > 8) {
        for (size_t at = 0; at + 8 < size; at += 8) hash = (hash ^ load64(key + at)) * spread;
        hash = (hash >> 32) ^ hash ^ load64(key + size - 8);
    } else if (size >= 4) {
        hash = (uint64_t)load32(key) << 32 | load32(key + size - 4);
    } else if (size) {
        hash = (uint64_t)key[0] << 16 | (uint64_t)key[size / 2] << 8 | key[size - 1];
    }
    return (hash + (size << 24)) * spread;
}

/* The slot that holds the key, or the free one where it belongs. */
KERNEL struct Slot *find_slot(const Keys *keys, const uint8_t *key, size_t size) {
    uint64_t hash = hash_key(key, size), mask = ((uint64_t)1 << keys->bits) - 1;
    for (uint64_t i = hash >> (64 - keys->bits);; i = (i + 1) & mask) {
        struct Slot *slot = &keys->slots[i];
        if (!slot->request) return slot;
        if (slot->hash == hash && slot->request->key_size == size &&
            (size <= 8 || memcmp(slot->request->key, key, size) == 0))
            return slot;
    }
}

static bool index_keys(Keys *keys, Request *requests, size_t count) {
    keys->bits = 4;
    while (((size_t)1 << keys->bits) < 8 * count) keys->bits++;
    keys->slots = calloc((size_t)1 << keys->bits, sizeof *keys->slots);
    if (!keys->slots) return false;
    for (Request *request = requests; request < requests + count; request++) {
        struct Slot *slot = find_slot(keys, request->key, request->key_size);
        request->number = (size_t)(request - requests);
        request->same_key = slot->request;
        *slot = (struct Slot){hash_key(request->key, request->key_size), request};
    }
    return true;
}

/* Most entries of a table hold one value, and every writer lays those out alike:
 *
 *     0A size  0A key_size key  12 n+4  kind n+2  0A n  (n bytes of the value)
 *
 * Writers also keep to one order of keys. So the parser remembers which request followed which,
 * and checks the next entry against that one's Pattern in a few comparisons. */
typedef struct Pattern {
    struct Pattern *next;
    const uint8_t *key; /* NULL unless this request alone wants its key, and one value of it */
    size_t key_size, stride, number;
    uint64_t head, head_mask; /* the entry's first eight bytes, less the size */
    uint64_t feature;         /* the six bytes after the key, for n = 0 */
    uint8_t *values;
    Kind kind;
} Pattern;

/* An entry's size must take one byte, and the longest key leaves room for eight bytes of value. */
enum { KEY_IN_HEAD = 4, MAX_PATTERN_ENTRY = 127, MAX_PATTERN_KEY = 111 };

static Pattern pattern_of(const Request *request) {
    size_t size = request->key_size, in_head = size < KEY_IN_HEAD ? size : KEY_IN_HEAD;
    if (request->width != 1 || request->same_key || size > MAX_PATTERN_KEY) return (Pattern){0};
    uint8_t head[8] = {0x0A, 0, 0x0A, (uint8_t)size}, mask[8] = {0xFF, 0, 0xFF, 0xFF};
    memcpy(head + 4, request->key, in_head);
    memset(mask + 4, 0xFF, in_head);
    return (Pattern){
        .key = request->key,
        .key_size = size,
        .stride = request->stride,
        .number = request->number,
        .head = load64(head),
        .head_mask = load64(mask),
        .feature = 0x000A02000412u + (tag_of(request->kind, DELIMITED) << 16),
        .values = request->values,
        .kind = request->kind,
    };
}

KERNEL bool same_key_tail(const Pattern *pattern, const uint8_t *key) {
    size_t size = pattern->key_size;
    uint32_t differs = load32(key + size - 4) ^ load32(pattern->key + size - 4);
    for (size_t at = KEY_IN_HEAD; at + 4 < size; at += 4)
        differs |= load32(key + at) ^ load32(pattern->key + at);
    return !differs;
}

/* Takes the entry if it matches, and returns its end, or else NULL. It loads whole words, and so
 * up to eight bytes past `end`. */
KERNEL const uint8_t *take_scalar(const Pattern *pattern, const uint8_t *data, const uint8_t *at,
                                  const uint8_t *end, size_t row, int32_t *counts) {
    uint64_t head = load64(at);
    size_t size = head >> 8 & 0xFF, n = size - pattern->key_size - 8;
    if ((head & pattern->head_mask) != pattern->head || size > MAX_PATTERN_ENTRY || n > size ||
        size + 2 > (size_t)(end - at))
        return NULL;
    const uint8_t *feature = at + 4 + pattern->key_size;
    if ((load64(feature) & 0xFFFFFFFFFFFFu) != pattern->feature + n * 0x010001000100u ||
        (pattern->key_size > KEY_IN_HEAD && !same_key_tail(pattern, at + 4)))
        return NULL;
    uint64_t number = load64(feature + 6);
    uint8_t *value = pattern->values + row * pattern->stride;
    if (pattern->kind == BYTES_LIST) {
        int64_t span[2] = {feature + 6 - data, at + 2 + size - data};
        memcpy(value, span, sizeof span);
    } else if (pattern->kind == FLOAT_LIST) {
        if (n != 4) return NULL;
        memcpy(value, &number, 4);
    } else {
        uint64_t finals = ~number & CONTINUES;
        if (!finals || (size_t)__builtin_ctzll(finals) != 8 * n - 1) return NULL;
        number = join_groups(number);
        memcpy(value, &number, 8);
    }
    counts[pattern->number] = 1;
    return at + 2 + size;
}

/* The unrequested keys that have been found so far. */
typedef struct {
    OtherKeys out;
    uint64_t hashes[MAX_OTHER_KEYS];
    size_t count;
} Others;

static void note_other(Others *others, const uint8_t *data, size_t row, Cursor key) {
    size_t size = remaining(&key), i = 0;
    uint64_t hash = hash_key(key.at, size);
    for (; i < others->count; i++) {
        const int64_t *span = others->out.spans + 2 * i;
        if (others->hashes[i] == hash && (size_t)(span[1] - span[0]) == size &&
            memcmp(data + span[0], key.at, size) == 0)
            break;
    }
    if (i == MAX_OTHER_KEYS) return;
    if (i == others->count) {
        others->hashes[others->count++] = hash;
        others->out.spans[2 * i] = key.at - data;
        others->out.spans[2 * i + 1] = key.end - data;
    }
    others->out.rows[row] |= (uint64_t)1 << i;
}

typedef struct {
    Cursor data;
    Keys keys;
    Pattern *patterns; /* by request, and then one that stands for the start of a record */
    size_t request_count;
    Others *others; /* NULL unless the caller wants them */
} Parser;

/* The requests for a key that this row has. */
KERNEL const Request *requests_for(const Parser *parser, size_t row, Cursor key) {
    const Request *request = find_slot(&parser->keys, key.at, remaining(&key))->request;
    if (!request && parser->others) note_other(parser->others, parser->data.at, row, key);
    return request;
}

/* Reads any entry. A later one with the same key overwrites the earlier. */
__attribute__((noinline)) static bool read_entry(const Parser *parser, size_t row, int32_t *counts,
                                                 Cursor entry, Pattern **previous) {
    Cursor key;
    if (!read_key(&entry, &key)) return false;
    const Request *request = requests_for(parser, row, key);
    if (request && parser->patterns[request->number].key)
        *previous = (*previous)->next = &parser->patterns[request->number];
    for (; request; request = request->same_key)
        if (!answer(request, parser->data.at, row, counts, entry)) return false;
    return true;
}

KERNEL bool read_features(const Parser *parser, size_t row, int32_t *counts, Cursor features) {
    Pattern *previous = &parser->patterns[parser->request_count];
    bool may_overread = parser->data.end - features.end >= 8;
    for (;;) {
        const uint8_t *at = features.at, *after;
        Pattern *last = previous;
        while (may_overread && last->next &&
               (after = take_scalar(last->next, parser->data.at, at, features.end, row, counts)))
            at = after, last = last->next;
        features.at = at, previous = last;
        Cursor entry;
        int status = next_field(&features, 1, &entry);
        if (status <= 0) return status == 0;
        if (!read_entry(parser, row, counts, entry, &previous)) return false;
    }
}

/* To an Example the feature lists are an unknown field, so nothing in them is malformed. */
__attribute__((noinline)) static void note_steps(const Parser *parser, size_t row, int32_t *counts,
                                                 Cursor lists) {
    for (Cursor entry, key; next_field(&lists, 1, &entry) > 0 && read_key(&entry, &key);) {
        const Request *request = requests_for(parser, row, key);
        for (; request; request = request->same_key)
            if (counts[request->number] == ABSENT) counts[request->number] = IN_STEPS;
    }
}

static bool read_example(const Parser *parser, size_t row, int32_t *counts, Cursor example) {
    while (example.at < example.end) {
        uint32_t tag;
        Cursor part;
        if (!read_tag(&example, &tag)) return false;
        if (tag == tag_of(1, DELIMITED)) {
            if (!read_delimited(&example, &part) || !read_features(parser, row, counts, part))
                return false;
        } else if (tag == tag_of(2, DELIMITED)) {
            if (!read_delimited(&example, &part)) return false;
            note_steps(parser, row, counts, part);
        } else if (!skip_field(&example, tag)) {
            return false;
        }
    }
    return true;
}

static void fill_counts(int32_t *counts, size_t size, int32_t count) {
    for (size_t i = 0; i < size; i++) counts[i] = count;
}

bool parse_examples(const uint8_t *data, size_t size, const int64_t *starts, const int64_t *stops,
                    size_t rows, Request *requests, size_t request_count, int32_t *counts,
                    const OtherKeys *others) {
    Parser parser = {{data, data + size}, .request_count = request_count};
    Others found = {.count = 0};
    if (others) found.out = *others, parser.others = &found;
    parser.patterns = calloc(request_count + 1, sizeof *parser.patterns);
    bool ready = parser.patterns && index_keys(&parser.keys, requests, request_count);
    for (size_t i = 0; ready && i < request_count; i++)
        parser.patterns[i] = pattern_of(&requests[i]);
    for (size_t row = 0; ready && row < rows; row++, counts += request_count) {
        if (row + 8 < rows) { /* a long value is jumped over, to the keys after it */
            __builtin_prefetch(data + starts[row + 8]);
            __builtin_prefetch(data + starts[row + 8] + CACHE_LINE);
            __builtin_prefetch(data + stops[row + 8] -
                               (stops[row + 8] - starts[row + 8] > 32) * 32);
        }
        fill_counts(counts, request_count, ABSENT);
        if (!read_example(&parser, row, counts, (Cursor){data + starts[row], data + stops[row]}))
            fill_counts(counts, request_count, MALFORMED);
    }
    free(parser.keys.slots);
    free(parser.patterns);
    return ready;
}

/* Finds the last entry with the request's key in the feature lists. Returns 0, or else what stands
 * in place of a count. */
static int32_t find_feature_list(const Request *request, Cursor example, Cursor *found) {
    int32_t outcome = ABSENT;
    Cursor lists, entry, key;
    int status;
    while ((status = next_field(&example, 2, &lists)) > 0) {
        while ((status = next_field(&lists, 1, &entry)) > 0) {
            if (!read_key(&entry, &key)) return MALFORMED;
            if (remaining(&key) == request->key_size &&
                memcmp(key.at, request->key, request->key_size) == 0)
                *found = entry, outcome = 0;
            else if (outcome == ABSENT)
                outcome = UNSET;
        }
        if (status < 0) return MALFORMED;
    }
    return status < 0 ? MALFORMED : outcome;
}

/* A FeatureList is laid out as a BytesList is, and several in one entry are joined likewise. */
static int32_t read_steps(List steps, Cursor entry) {
    Cursor list;
    int status;
    while ((status = next_field(&entry, 2, &list)) > 0)
        if (!read_list(&steps, list)) return MALFORMED;
    return status < 0 ? MALFORMED : (int32_t)steps.count;
}

void find_steps(const uint8_t *data, const int64_t *starts, const int64_t *stops, size_t rows,
                const Request *request, int32_t *counts) {
    for (size_t row = 0; row < rows; row++) {
        Cursor entry = {0}, example = {data + starts[row], data + stops[row]};
        counts[row] = find_feature_list(request, example, &entry);
        if (!counts[row]) counts[row] = read_steps(list_for(request, data, row), entry);
    }
}

void parse_steps(const uint8_t *data, const int64_t *starts, const int64_t *stops, size_t rows,
                 const Request *request, int32_t *counts) {
    for (size_t row = 0; row < rows; row++) {
        List list = list_for(request, data, row);
        bool valid = read_feature(&list, (Cursor){data + starts[row], data + stops[row]});
        counts[row] = valid ? count_of(&list) : MALFORMED;
    }
}
