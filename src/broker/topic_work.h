/*
 * A proposal that changes topics or settings, while the control thread carries it out. The store
 * changes first. New partitions are open before any shard's image names them, and deleted ones
 * leave the images before they are removed. So no request reaches an owner that lacks its
 * partition.
 */
#pragma once

#include "internal.h"

struct topic_work {
    struct control *control;
    struct proposal *proposal;
    topic_vector topics; /* new, revised or deleted; the work owns them until they are in use */
    struct live_settings *settings; /* new ones, or NULL */
    struct image *old_image;
    atomic_bool files_remain;
};

struct topic_work *work_create(struct control *control, struct proposal *proposal);

/* Answers the proposal and frees the work. */
void work_finish(struct topic_work *work);

/* Ends a proposal that changed nothing. A NULL error means that there was nothing to change. */
void work_abandon(struct topic_work *work, const struct error *error);

/* Gives every shard the image, and then calls `then` with the work. */
void work_publish(struct topic_work *work, struct image *image, void (*then)(void *work));

/* Stores the settings or else the topics, puts them in the place of any older ones, and ends. */
void work_install(struct topic_work *work);
