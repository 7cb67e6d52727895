"""Following cameras, and keeping the images that deserve a label."""
