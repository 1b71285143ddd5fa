"""A program that searches with chromadb's own embedder, as its manual says, and knows nothing of ortpolicy.

    python retrieval.py [ROUNDS]

It prints the document that each question finds, and exits 1 if one is not the answer.
"""

import sys

import chromadb

ANSWERS = {
    "how do I get my money back": "Refunds are paid to the original card within five working days.",
    "I cannot log in": "If you forgot your password, reset it from the sign-in page.",
    "when will my parcel arrive": "Orders ship the next morning, and delivery takes two or three days.",
    "the battery drains too fast": "Lower the screen's brightness to make a charge last longer.",
    "can I talk to a person": "Our support staff answer the phone from nine to five.",
    "is my information sold": "We never share personal data with advertisers.",
}

if __name__ == "__main__":
    collection = chromadb.EphemeralClient().create_collection("help")
    collection.add(ids=list(ANSWERS), documents=list(ANSWERS.values()))
    questions = list(ANSWERS) * int(sys.argv[1] if sys.argv[1:] else 1)
    found = [collection.query(query_texts=[each], n_results=1)["ids"][0][0] for each in questions]
    print(*(ANSWERS[each] for each in found), sep="\n")
    sys.exit(found != questions)
