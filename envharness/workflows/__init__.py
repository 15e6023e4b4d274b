"""What joins the stages. Each command is one function here."""
