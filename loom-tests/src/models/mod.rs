mod broadcast;
mod lifecycle;
mod post;
mod queue;
mod reply;
mod sleep;
mod stealing;
