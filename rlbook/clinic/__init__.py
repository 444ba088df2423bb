"""The faulty agents of chapter 20."""
