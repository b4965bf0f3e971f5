"""Learn a site from a live cluster, and hold a site against one."""
