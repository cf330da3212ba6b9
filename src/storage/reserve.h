/*
 * Each log folder has a reserve: a file that only holds disk space. If another program fills the
 * disk to its last block, releasing the reserve leaves room to start, to checkpoint and to delete
 * topics. That program may take the released space too, so a running broker releases only half, and
 * keeps the rest for its next start. Both calls block.
 */
#pragma once

#include "millrace/storage/folder.h"

/* Removes the whole reserve if the disk is nearly out of blocks. */
void reserve_release_for_start(const struct folder *folder, struct disk *disk);

/* Shrinks or restores the reserve as free space requires, and returns the bytes then free. */
int64_t reserve_adjust(const struct folder *folder, struct disk *disk);
