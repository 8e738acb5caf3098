"""The words by which a field's name, or its values, show what it holds. All are in lower case."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PEOPLE = _words("""
    customer cust client user patient pat person people individual participant respondent subject subj member employee
    emp staff worker student pupil teacher player athlete driver rider passenger guest buyer seller shopper subscriber
    donor voter borrower applicant claimant holder cardholder policyholder owner tenant resident author reviewer sender
    recipient receiver payer payee beneficiary contact doctor physician nurse agent manager rep salesperson visitor
    household family mother father spouse kunde kunden cliente usuario utilisateur paciente
""")
# Alone, these name a category or a count as often as a person.
AMBIGUOUS_PEOPLE = _words("subject member staff agent contact household family mother father people individual rep")
# What has a number of its own, and belongs to one person.
BELONGINGS = _words("""
    account acct card case claim contract device invoice loan order policy receipt booking session ticket transaction
""")
# What many people share, even where it has a code or an id.
THINGS = _words("""
    product prod item sku article model brand make category cat class type kind status state country county city town
    region zone district borough ward area location place airport station origin dest destination route store shop
    branch department dept team club league lg division year month week day season genre album track movie film title
    language currency code diagnosis drug procedure treatment arm group level grade occupation job industry sector
    species variety colour color size channel campaign plan tier method mode event action question version variant zip
    postcode manufacturer
""")
KEY_ENDINGS = _words("id ids key pk sk fk uuid guid hash identifier")
NUMBER_ENDINGS = _words("no nr num number nummer code ref")
BARE_KEYS = _words("id key uuid guid pid uid cid sid eid hhid seqn")

NAME_FIELDS = _words("""
    firstname lastname fullname givenname familyname middlename maidenname surname forename nickname fname lname
    namefirst namelast namegiven username screenname login vorname nachname prenom prénom apellido apellidos cognome
""")
PHONE_FIELDS = _words("phone telephone tel mobile cellphone fax msisdn telefon telefono téléphone")
ADDRESS_FIELDS = _words("address addr street adresse direccion dirección strasse straße anschrift")
ACCOUNT_FIELDS = _words("ssn iban passport mrn nino imei")

STREETS = _words("""
    street st avenue ave road rd lane ln drive dr boulevard blvd court ct way terrace place square highway parkway
    rue via calle avenida rua apt suite
""")
ORGANISATIONS = _words("""
    inc ltd llc plc corp co company gmbh ag sa group bank airlines airways airport intl university college school
    hospital clinic hotel store shop market center centre club fc united
""")
PLACEHOLDERS = _words("n/a na nan null none unknown missing anonymous guest redacted other - -- ?") | {""}

# Common given names of several languages, without those that are also places, months or plain words.
GIVEN_NAMES = _words("""
    aaron adam ahmed aisha alan albert alberto alejandro alex alexander alexandre ali alice amanda amir amit amy ana
    andre andrea andreas andrew angela anil ann anna anne anthony antonio arjun arthur ashley barbara ben benjamin betty
    bob brenda brian bruce carl carlos carmen carol caroline catherine charles chloe chris christian christine
    christopher claire claudia cynthia dan daniel dave david deborah dennis diana diego dmitri donald donna dorothy
    douglas ed eduardo edward elena elizabeth ellen emily emma eric ethan eva fatima felix fernando francesco francisco
    francois frank fred gabriel gary george giovanni giuseppe greg gregory hannah hans harold harry hassan heather helen
    henry hiroshi hugo ian ibrahim igor isabel isabella ivan jack jacob james jan jane janet jason javier jean jeff
    jeffrey jennifer jeremy jerry jessica jim joan joao joe john jonathan jorge jose joseph joshua juan julia julie
    justin karen karl kate katherine kathleen keith kenneth kevin kimberly kyle larry lars laura lauren leo liam linda
    lisa luca lucas lucia lucy luis manuel marc marco margaret maria marie mario mark marta martha martin mary matt
    matthew megan mehmet melissa mia michael michelle miguel mike mohamed mohammed monica muhammad nancy natalia nathan
    nicholas nicole nina noah olga oliver olivia omar oscar pablo pamela patricia patrick paul paula pedro peter philip
    pierre priya rachel rafael rahul raj ralph raymond rebecca ricardo richard robert roberto roger ronald ruth ryan
    sam samantha samuel sandra sara sarah scott sean sergei sharon simon sophia sophie stefan stephanie stephen steve
    steven susan teresa thomas tim timothy tom tony tyler victor vincent walter wei william yuki
""")
