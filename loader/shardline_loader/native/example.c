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
    int64_t count = read_varints(run, room ? (int64_t *)list->values + list->count : NULL, room);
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

KERNEL bool answer(const Request *request, const uint8_t *data, size_t row, Cursor entry) {
    const int64_t *offsets = request->offsets;
    int64_t first = offsets ? offsets[row] : (int64_t)row * request->width;
    List list = {
        .data = data,
        .wanted = request->kind,
        .values = request->values + first * value_size(request->kind),
        .room = offsets ? offsets[row + 1] - first : request->width,
    };
    Cursor feature;
    int status;
    while ((status = next_field(&entry, 2, &feature)) > 0)
        if (!read_feature(&list, feature)) return false;
    request->counts[row] = list.found == list.wanted ? (int32_t)list.count
                                                     : OTHER_KIND - (int32_t)list.found;
    return status == 0;
}

/* Finds the entry's last key, and trims the entry where the key leads it, as it nearly always does. */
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
        request->same_key = slot->request;
        *slot = (struct Slot){hash_key(request->key, request->key_size), request};
    }
    return true;
}

/* A later entry with the same key overwrites the earlier one. */
KERNEL bool read_features(const Keys *keys, const uint8_t *data, size_t row, Cursor features) {
    Cursor entry, key;
    int status;
    while ((status = next_field(&features, 1, &entry)) > 0) {
        if (!read_key(&entry, &key)) return false;
        const Request *request = find_slot(keys, key.at, remaining(&key))->request;
        for (; request; request = request->same_key)
            if (!answer(request, data, row, entry)) return false;
    }
    return status == 0;
}

static bool read_example(const Keys *keys, const uint8_t *data, size_t row, Cursor example) {
    Cursor features;
    int status;
    while ((status = next_field(&example, 1, &features)) > 0)
        if (!read_features(keys, data, row, features)) return false;
    return status == 0;
}

bool parse_examples(const uint8_t *data, const int64_t *starts, const int64_t *stops, size_t rows,
                    Request *requests, size_t request_count) {
    Keys keys;
    if (!index_keys(&keys, requests, request_count)) return false;
    for (size_t i = 0; i < request_count; i++)
        for (size_t row = 0; row < rows; row++) requests[i].counts[row] = ABSENT;
    for (size_t row = 0; row < rows; row++) {
        if (read_example(&keys, data, row, (Cursor){data + starts[row], data + stops[row]})) continue;
        for (size_t i = 0; i < request_count; i++) requests[i].counts[row] = MALFORMED;
    }
    free(keys.slots);
    return true;
}
