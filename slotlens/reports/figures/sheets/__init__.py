"""Figures that are sheets of pictures: images, masks and single slots. `plotting.image_sheet` lays them out."""
