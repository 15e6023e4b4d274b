"""WebShop: buying a product that fits an instruction, in the 1,000-product setting."""
