"""The study's figures. The only subpackage that imports matplotlib."""
