def how_many(doc):
    return f"How many letters has {doc['word'].upper()}?"


def first_three(docs):
    return docs.select(range(3))


def length(references, predictions):
    return len(predictions[0])
