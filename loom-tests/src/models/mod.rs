mod broadcast;
mod inbox;
mod lifecycle;
mod local;
mod post;
mod reply;
mod sleep;
mod stealing;
