#include "weigh.h"

#include "example.h"
#include "wire.h"

/* About the bytes that protobuf takes for a message, and for one field of a list. */
enum { MESSAGE_WEIGHT = 64, FIELD_WEIGHT = 16 };

static void weigh_list(Weight *weight, Cursor list, Kind kind) {
    for (uint32_t tag; list.at < list.end && read_tag(&list, &tag);) {
        Cursor run = {0};
        if (!((tag & 7) == DELIMITED ? read_delimited(&list, &run) : skip_field(&list, tag)))
            return;
        weight->bytes += FIELD_WEIGHT;
        if (kind == FLOAT_LIST) weight->bytes += remaining(&run);
        for (; kind == INT64_LIST && run.at < run.end; run.at++)
            weight->bytes += 8 * (*run.at < 0x80);
    }
}

/* The messages, from the outside in. */
typedef enum { RECORD, FEATURE_LISTS, LIST_ENTRY, FEATURE_LIST, FEATURES, ENTRY, FEATURE } Message;

/* By message and field number, the message in that field. RECORD stands for none. */
static const Message INSIDE[FEATURE][3] = {
    [RECORD] = {[1] = FEATURES, [2] = FEATURE_LISTS},
    [FEATURE_LISTS] = {[1] = LIST_ENTRY},
    [LIST_ENTRY] = {[2] = FEATURE_LIST},
    [FEATURE_LIST] = {[1] = FEATURE},
    [FEATURES] = {[1] = ENTRY},
    [ENTRY] = {[2] = FEATURE},
};

static void weigh_message(Weight *weight, Cursor fields, Message message) {
    weight->features += message == ENTRY || message == LIST_ENTRY;
    for (uint32_t tag; fields.at < fields.end && read_tag(&fields, &tag);) {
        uint32_t field = tag >> 3;
        Cursor inner;
        weight->bytes += MESSAGE_WEIGHT;
        if ((tag & 7) != DELIMITED) {
            if (!skip_field(&fields, tag)) return;
        } else if (!read_delimited(&fields, &inner)) {
            return;
        } else if (message == FEATURE) {
            if (field <= INT64_LIST) weigh_list(weight, inner, field);
        } else if (field < 3 && INSIDE[message][field] != RECORD) {
            weigh_message(weight, inner, INSIDE[message][field]);
        }
    }
}

Weight weigh_record(const uint8_t *data, size_t size) {
    Weight weight = {0};
    weigh_message(&weight, (Cursor){data, data + size}, RECORD);
    return weight;
}
