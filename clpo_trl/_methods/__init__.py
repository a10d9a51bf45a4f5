"""The methods: each turns problems into rows. They know no tensors and no ranks."""
