"""The words by which a field's name, or its values, show what it holds. All are in lower case."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PEOPLE = _words("""
    customer cust client user patient pat person people individual participant respondent subject subj member employee
    emp staff worker student pupil teacher player athlete driver rider passenger guest buyer seller shopper subscriber
    donor voter borrower applicant claimant holder cardholder policyholder owner tenant resident author reviewer sender
    recipient receiver payer payee beneficiary contact doctor physician nurse agent manager rep salesperson visitor
    household family mother father spouse contestant kunde kunden cliente usuario utilisateur paciente paziente klant
    mitarbeiter empleado
""")
# Alone, these name a category or a count as often as a person.
AMBIGUOUS_PEOPLE = _words("subject member staff agent contact household family mother father people individual rep")
# Alone, these name a size, an age or a height more often than a key.
MEASURED_PEOPLE = _words("household family people staff mother father spouse")
# What has a number of its own, and belongs to one person.
BELONGINGS = _words("""
    account acct card case claim contract device invoice loan order policy receipt booking session ticket transaction
""")
# What many people share, even where it has a code or an id.
IMPERSONAL = _words("""
    product prod item sku article model brand make category cat class type kind status state country county region
    airport station origin dest destination route store shop branch department dept team club league lg division year
    month week day season genre album track movie film language currency diagnosis drug procedure treatment arm
    group level grade industry sector species variety colour color size channel campaign plan tier method mode event
    action question version variant manufacturer
""")
# In a small table, each person may have one of these to themselves.
THINGS = IMPERSONAL | _words("""
    city town zone district borough ward area location place code occupation job title zip postcode
""")
# What a person has one of, unless the name also says that it sums up a group.
TRAITS = _words("sex gender male female age birth dob born birthday birthdate birthyear race ethnicity salary")
SUMMARIES = _words("mean avg average median med min max pct percent share rate ratio total count group grp band limit")
KEY_ENDINGS = _words("id ids key pk sk fk uuid guid hash identifier")
NUMBER_ENDINGS = _words("no nr num number nummer code ref")
BARE_KEYS = _words("id key uuid guid pid uid cid sid eid hhid seqn")

NAME_FIELDS = _words("""
    firstname lastname fullname givenname familyname middlename maidenname surname forename nickname fname lname
    namefirst namelast namegiven username screenname login vorname nachname prenom prénom apellido apellidos cognome
    sobrenome voornaam achternaam förnamn efternamn imię nazwisko soyad фамилия фио 姓名 氏名 성명
""")
NAME_PARTS = {
    "middle": _words("middle middlename patronymic отчество"),
    "family": _words("""
        last lastname namelast familyname maiden maidenname surname lname nachname apellido apellidos cognome sobrenome
        achternaam efternamn nazwisko soyad фамилия
    """),
    "given": _words("""
        first firstname namefirst given givenname namegiven forename fname vorname prenom prénom voornaam förnamn imię
    """),
}
HANDLE_FIELDS = _words("username screenname login handle")
# Beside a person's own fields, these are someone else's.
OTHER_PEOPLE = _words("manager emergency spouse partner mother father parent guardian doctor agent rep support company")
TITLES = _words("mr mrs ms miss mx master dr prof rev sir mme mlle herr frau sr sra")
SEX_FIELDS = _words("sex gender geschlecht sexe sexo sesso genero género geslacht пол 性别 性別 title salutation")
MALE = _words("m male man men boy masculine h homme hombre masculino männlich mr master sir herr м 男")
FEMALE = _words(
    "f female woman women girl feminine w femme mujer femenino feminino weiblich mrs ms miss mme mlle frau sra ж 女"
)
YES, NO = _words("1 true yes y"), _words("0 false no n")
# These also name things.
ANY_NAME_FIELDS = _words("name nom nombre nome naam namn navn isim имя 名前 이름 الاسم")
PHONE_FIELDS = _words("""
    phone telephone tel mobile cellphone fax msisdn telefon telefono teléfono téléphone telefone telefoon celular
    телефон 电话 手机 電話番号 전화번호
""")
ADDRESS_FIELDS = _words("""
    address addr street adresse adres adress direccion dirección strasse straße anschrift indirizzo endereco endereço
    адрес 地址 住所 주소
""")
ACCOUNT_FIELDS = _words("ssn iban passport mrn nino imei")

STREETS = _words("""
    street st avenue ave road rd lane ln drive dr boulevard blvd court ct way terrace place square highway parkway
    rue via calle avenida rua apt suite
""")
ORGANISATIONS = _words("""
    inc ltd llc plc corp co company gmbh ag sa group bank airlines airways airport intl university college school
    hospital clinic hotel store shop market center centre club fc united
""")
# Where people are gathered. Much follows from its number, as from a person's.
GATHERINGS = ORGANISATIONS | _words("site firm stratum cluster community village")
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
