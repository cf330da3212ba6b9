/* Every lookup is a binary search, since both fields of the entries rise. */
#include "epochs.h"

/* The number of epochs that start at or before an offset. */
static size_t started_by(const epoch_vector *epochs, int64_t offset)
{
    return FIRST_WHERE(i, epochs->count, epochs->items[i].offset > offset);
}

void epochs_keep(epoch_vector *epochs, int64_t first, int64_t end)
{
    epochs->count = started_by(epochs, end - 1);

    size_t earlier = started_by(epochs, first - 1);

    if (earlier > 1)
        VECTOR_DROP_FIRST(epochs, earlier - 1);
}

struct epoch_end epochs_find_end(const epoch_vector *epochs, int32_t epoch, int64_t end_offset)
{
    size_t next = FIRST_WHERE(i, epochs->count, epochs->items[i].epoch > epoch);

    return (struct epoch_end){.epoch = next > 0 ? epochs->items[next - 1].epoch : epoch,
                              .offset =
                                  next < epochs->count ? epochs->items[next].offset : end_offset};
}

int32_t epochs_at(const epoch_vector *epochs, int64_t offset)
{
    size_t count = started_by(epochs, offset);

    return count > 0 ? epochs->items[count - 1].epoch : -1;
}

epoch_vector epochs_copy(const epoch_vector *epochs, int64_t first, int64_t end)
{
    size_t count = started_by(epochs, end - 1);
    epoch_vector copy = {0};

    for (size_t i = MAX(started_by(epochs, first), (size_t)1) - 1; i < count; i++)
        VECTOR_PUSH(&copy, epochs->items[i]);
    return copy;
}

void epochs_pack(const epoch_vector *epochs, byte_vector *out)
{
    pack_i32(out, (int32_t)epochs->count);
    VECTOR_EACH(start, epochs) {
        pack_i32(out, start->epoch);
        pack_i64(out, start->offset);
    }
}

void epochs_unpack(epoch_vector *epochs, struct unpacker *in)
{
    for (int32_t left = unpack_i32(in); left > 0 && !in->failed; left--) {
        struct epoch_start start = {.epoch = unpack_i32(in)};

        start.offset = unpack_i64(in);
        in->failed = in->failed || start.epoch <= epochs_last(epochs) ||
                     start.offset <= (epochs->count > 0 ? VECTOR_LAST(epochs).offset : -1);
        VECTOR_PUSH(epochs, start);
    }
}
