"""Believable stand-ins for names, e-mails, phones and addresses. Only a fit reads Faker: a model holds its words."""
