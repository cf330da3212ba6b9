/*
 * A file of ballast in each log folder. When something else fills the disk to its last block,
 * giving it up leaves room to start, to checkpoint and to delete topics. Whatever filled the disk
 * may take that room too, so a running broker gives up only half, and keeps the rest for a start.
 */
#pragma once

#include "millrace/storage/folder.h"

/* Blocks. Drops the whole reserve if the disk is nearly out of blocks. */
void reserve_release_for_start(const struct folder *folder, struct disk *disk);

/* Blocks. Shrinks or restores the reserve as space requires, and returns the bytes then free. */
int64_t reserve_adjust(const struct folder *folder, struct disk *disk);
