"""Networks that take the place of the ResNet: timm's, DINOv2, and users' own."""
