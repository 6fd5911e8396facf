"""A frame's way through the daemon: router, queue, stages, dispatcher, log and publisher."""
